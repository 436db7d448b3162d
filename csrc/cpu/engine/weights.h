// A convolution's weights, in the order of each kernel that can apply them.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "cpu/core.h"
#include "cpu/engine/held.h"
#include "cpu/lookup/convolution.h"

namespace uwk::engine {

// Each order is made when a plan first asks for it, and is then shared by all plans and threads.
class Weights {
 public:
  struct Arranged {
    conv::GeometryValues shape;  // as the kernel is to see it
    Held<const float> floats;    // either these, or
    Held<const std::int8_t> integers;
    i64 largest = 0;  // of the magnitudes, where `byte_conv` is to read them
  };

  // One of `floats` and `integers` is given: contiguous, [out, in / groups, kh, kw], and borrowed.
  Weights(conv::GeometryValues shape, const float* floats, const std::int8_t* integers)
      : shape(conv::Geometry::from(shape)), floats_(floats), integers_(integers) {}

  const conv::Geometry shape;
  bool are_integers() const { return integers_; }

  const Arranged& for_spikes();  // as `SpikeSums` adds rows of them
  const Arranged& for_image();   // [kh, out / 16, kw * in, 16]
  const Arranged& for_levels();  // as `byte_conv` has them, or if depthwise [kh, kw, C]

  // The lookup convolution for such an input, if it would be faster than adding rows.
  std::optional<lookup::Convolution> plan_lookups(i64 steps, i64 images, i64 height, i64 width,
                                                  i64 digits, i64 threads, bool always);

 private:
  struct Order {
    std::once_flag is_made;
    std::vector<Vec> memory;
    Arranged arranged;

    // Zeros.
    template <typename T>
    T* allocate(i64 count) {
      memory.assign(ceil_div(count * sizeof(T), sizeof(Vec)), Vec{});
      return reinterpret_cast<T*>(memory.data());
    }
  };

  template <typename Visit>
  void for_each(Visit visit) const;
  double cycles_by_rows() const;

  const float* floats_;
  const std::int8_t* integers_;
  Order spikes_, image_, levels_;
  std::once_flag has_tiles_;
  std::vector<lookup::Tile> tiles_;
};

}  // namespace uwk::engine
