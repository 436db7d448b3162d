#include "detect/read_layer.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace uwdetect {
namespace {

constexpr int kMostKernel = 7, kMostStride = 4, kMostGroups = 4, kMostLevels = 127;

float from_float16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? INFINITY
                     : exponent     ? std::ldexp(float(1024 + fraction), exponent - 25)
                                    : std::ldexp(float(fraction), -24);
  return bits >> 15 ? -size : size;
}

bool has(const Json& parts, const char* name) {
  return parts.contains(name) && !parts.at(name).is_null();
}

double number_or(const Json& parts, const char* name, double otherwise) {
  if (!has(parts, name)) return otherwise;
  const Json& value = parts.at(name);
  expect_in_file(value.is_boolean() || value.is_number(), "a neuron's constants to be numbers");
  const double number = value.is_boolean() ? value.get<bool>() : value.get<double>();
  expect_in_file(std::abs(number) < 1e30, "a neuron's constants to be finite");
  return number;
}

LayerNode::Neuron read_neuron(const Json& parts) {
  for (const char* special : {"strict", "reset_time", "levels", "leaks"})
    expect_in_file(number_or(parts, special, 0) == 0, "a neuron of the ordinary kind");
  return {.threshold = float(number_or(parts, "threshold", 1)),
          .rest = float(number_or(parts, "rest", 0)),
          .tau = float(number_or(parts, "tau", 0)),
          .decay = float(number_or(parts, "decay", 1)),
          .soft_reset = number_or(parts, "soft_reset", 0) != 0,
          .decay_input = number_or(parts, "decay_input", 1) != 0};
}

void read_weights(const Json& parts, TensorReader& tensors, LayerNode& layer) {
  const StoredTensor& weight = tensors.find(parts.at("weight"), 4);
  if (weight.dtype == "I8")
    layer.integers.assign(weight.bytes.begin(), weight.bytes.end());
  else
    layer.floats = TensorReader::finite_floats(weight);
  const std::vector<std::int64_t>& shape = weight.shape;
  const Json& form = parts.at("form");
  const std::int64_t groups = whole_number(form.at(3), 1, kMostGroups, "up to 4 groups");
  expect_in_file(shape[0] % groups == 0, "outputs that divide into the groups");
  expect_in_file(std::max(shape[0], shape[1] * groups) <= kMostChannels, "up to 8192 channels");
  layer.geometry = {shape[1] * groups, shape[0], shape[2], shape[3]};
  for (const int axis : {0, 1}) {
    const std::int64_t kernel = shape[2 + axis];
    expect_in_file(kernel <= kMostKernel, "a kernel of up to 7 pixels");
    layer.geometry[4 + axis] =
        whole_number(form.at(0).at(axis), 1, kMostStride, "a stride up to 4");
    layer.geometry[6 + axis] =
        whole_number(form.at(1).at(axis), 0, (kernel - 1) / 2, "padding of up to half a kernel");
    layer.geometry[8 + axis] = whole_number(form.at(2).at(axis), 1, 1, "no dilation");
  }
  layer.geometry[10] = groups;
}

void read_tables(const Json& parts, TensorReader& tensors, LayerNode& layer) {
  const char* const both = "a scale and a shift of one shape";
  expect_in_file(has(parts, "shift") || !has(parts, "scale"), both);
  if (has(parts, "shift")) {
    const StoredTensor& shift = tensors.find(parts.at("shift"), 2);
    layer.table_rows = shift.shape[0], layer.shift = TensorReader::finite_floats(shift);
    layer.scale.assign(layer.shift.size(), 1);
    if (has(parts, "scale")) {
      const StoredTensor& scale = tensors.find(parts.at("scale"), 2);
      expect_in_file(scale.shape == shift.shape, both);
      layer.scale = TensorReader::finite_floats(scale);
    }
  }
}

}  // namespace

const StoredTensor& TensorReader::find(const Json& reference, std::size_t rank) {
  const std::string name = reference.is_object() ? reference.at("tensor") : reference;
  const auto found = file_.tensors.find(name);
  if (found == file_.tensors.end()) throw BadFile("no tensor " + quoted(name));
  const StoredTensor& tensor = found->second;
  if (tensor.shape.size() != rank || tensor.bytes.empty())
    throw BadFile("tensor " + quoted(name) + " is empty, or has the wrong number of dimensions");
  expect_in_file((budget_ -= tensor.bytes.size()) >= 0, "layers that have their own weights");
  return tensor;
}

std::vector<float> TensorReader::finite_floats(const StoredTensor& tensor) {
  const bool is_wide = tensor.dtype == "F32", is_float16 = tensor.dtype == "F16";
  if (!is_wide && !is_float16 && tensor.dtype != "BF16")
    throw BadFile("expected floats, got a tensor of " + tensor.dtype);
  std::vector<float> floats(tensor.bytes.size() / (is_wide ? 4 : 2));
  if (is_wide) std::memcpy(floats.data(), tensor.bytes.data(), tensor.bytes.size());
  for (std::size_t i = 0; i < floats.size(); ++i) {
    if (!is_wide) {
      std::uint16_t bits;
      std::memcpy(&bits, &tensor.bytes[2 * i], 2);
      floats[i] = is_float16 ? from_float16(bits) : std::bit_cast<float>(std::uint32_t(bits) << 16);
    }
    if (!std::isfinite(floats[i])) throw BadFile("a tensor is not finite");
  }
  return floats;
}

LayerNode read_layer(const Json& parts, TensorReader& tensors) {
  static const std::map<std::string, LayerNode::Source> kSources{{"none", LayerNode::kNone},
                                                                 {"floats", LayerNode::kImage},
                                                                 {"spikes", LayerNode::kDigits},
                                                                 {"integers", LayerNode::kDigits},
                                                                 {"levels", LayerNode::kLevels}};
  const auto source = kSources.find(parts.at("source"));
  expect_in_file(source != kSources.end(), "a layer with a known source");
  for (const char* flag : {"silu", "gives_potentials"})
    expect_in_file(number_or(parts, flag, 0) == 0, "a layer of the kinds that SU-YOLO has");
  LayerNode layer{source->second};
  if (layer.source != LayerNode::kNone) read_weights(parts, tensors, layer);
  read_tables(parts, tensors, layer);
  expect_in_file(layer.integers.empty() || layer.table_rows, "a scale for integer weights");
  if (has(parts, "levels"))
    layer.levels = whole_number(parts.at("levels"), 1, kMostLevels, "at most 127 levels");
  if (has(parts, "neuron")) layer.neuron = read_neuron(parts.at("neuron").at("neuron"));
  return layer;
}

}  // namespace uwdetect
