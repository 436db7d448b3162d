// A portable detector's file, checked. docs/formats.md has the format. Nothing in it is trusted.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "detect/errors.h"

namespace uwdetect {

using Json = nlohmann::json;

constexpr std::size_t kMostFileBytes = 1 << 30;

struct StoredTensor {
  std::string dtype;  // as safetensors names it
  std::vector<std::int64_t> shape;
  std::span<const char> bytes;  // which may lie at any address
};

// Borrows the file's content.
struct PortableFile {
  explicit PortableFile(std::span<const char> content);

  std::size_t bytes;
  std::string model;
  std::vector<std::string> names;
  int size;
  std::vector<int> strides;
  Json graph;
  std::map<std::string, StoredTensor> tensors;
};

std::vector<char> read_file(const char* path);

// A whole number from `least` to `most`, or else a `BadFile` that says `what` was expected.
std::int64_t whole_number(const Json& value, std::int64_t least, std::int64_t most,
                          const char* what);
// A name from the file, made fit for a message.
std::string quoted(const std::string& name);

}  // namespace uwdetect
