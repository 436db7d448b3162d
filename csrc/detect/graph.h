// SU-YOLO's steps, as plain checked records that any instruction set's engine can plan.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace uwdetect {

constexpr int kMostChannels = 8192;

// `convolve(x) * scale + shift + shortcut`, and then perhaps a neuron. The meanings are those of
// uwkernels/freezing/program/layer.py.
struct LayerNode {
  enum Source { kNone, kImage, kDigits, kLevels };  // spikes are one digit
  struct Neuron {
    float threshold, rest, tau, decay;
    bool soft_reset, decay_input;
  };

  Source source;
  std::array<std::int64_t, 11> geometry;  // as in csrc/cpu/patches.h
  std::vector<float> floats;              // the weights: either these, or
  std::vector<std::int8_t> integers;
  std::vector<float> scale, shift;  // both or neither, with `table_rows` rows
  std::int64_t table_rows = 0, levels = 1;
  std::int64_t repeat = 0;  // the steps that its input's one step drives; 0 if it has its own
  int shortcut = -1;
  std::optional<Neuron> neuron;
};

struct Node {
  enum Op {
    kLayer,
    kDenoise,
    kSplit,  // into parts of `numbers` channels
    kJoin,
    kUpsample,  // by a factor
    kMaxPool,   // with a size, a stride and a padding
    kAdd,
    kSumSteps,
    kMeanSteps,
    kLevels,  // up to a number
    kDigits,  // likewise
    kUnpack,
  };

  Op op;
  std::vector<int> inputs;
  std::vector<std::int64_t> numbers = {};
  int results = 1;
  std::optional<LayerNode> layer = {};
};

// Value 0 is the image, and each node's results take the next numbers.
struct Graph {
  std::vector<float> blur;  // if the image is filtered first: [3 channels, 3, 3]
  std::vector<Node> nodes;
  std::vector<int> outputs;
};

struct PortableFile;
Graph read_graph(const PortableFile& file);

}  // namespace uwdetect
