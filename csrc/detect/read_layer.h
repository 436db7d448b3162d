// A fused layer from its parts in a portable file.
#pragma once

#include "detect/graph.h"
#include "detect/portable_file.h"

namespace uwdetect {

// Copies tensors out of a file: in all, no more numbers than the file has bytes.
class TensorReader {
 public:
  explicit TensorReader(const PortableFile& file) : file_(file), budget_(file.bytes) {}

  // `reference` is a name, or an object that holds one as "tensor".
  const StoredTensor& find(const Json& reference, std::size_t rank);
  static std::vector<float> finite_floats(const StoredTensor& tensor);

 private:
  const PortableFile& file_;
  double budget_;
};

// `parts` is as in format 2. The caller fills in `shortcut` and `repeat`.
LayerNode read_layer(const Json& parts, TensorReader& tensors);

}  // namespace uwdetect
