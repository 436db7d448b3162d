#include "detect/network.h"

#include "cpu/engine/checks.h"

namespace uwk::detect {
namespace {

using engine::expect, engine::Held, engine::Layer, engine::Maps, engine::Plan;
using uwdetect::Graph, uwdetect::LayerNode, uwdetect::Node;

constexpr i64 kMostArenaBytes = i64{16} << 30;
constexpr i64 kMostPixelBytes = 8192;  // full-size SU-YOLO in fp32 needs under a tenth of this

Layer layer_of(const LayerNode& node) {
  Layer layer;
  if (node.source != LayerNode::kNone) {
    const bool has_floats = !node.floats.empty();
    layer.weights =
        std::make_shared<engine::Weights>(node.geometry, has_floats ? node.floats.data() : nullptr,
                                          has_floats ? nullptr : node.integers.data());
  }
  if (node.table_rows) {
    const i64 rows = node.table_rows, channels = node.shift.size() / rows;
    layer.scale = Held(node.scale.data(), {rows, channels});
    layer.shift = Held(node.shift.data(), {rows, channels});
  }
  if (const auto& cell = node.neuron)
    layer.rule = ordinary_rule(cell->threshold, cell->rest, cell->soft_reset, cell->tau,
                               cell->decay_input, cell->decay);
  return layer;
}

class EnginePass : public uwdetect::Pass {
 public:
  EnginePass(const Graph& graph, const std::vector<Layer>& layers, i64 height, i64 width,
             int threads)
      : plan_(threads, false), height_(height), width_(width) {
    for (std::size_t index = 0; index < graph.nodes.size(); ++index)
      for (const Maps& made : add(graph.nodes[index], layers[index])) {
        expect(made.channels <= uwdetect::kMostChannels && made.height <= height &&
                   made.width <= width && made.pieces.size() <= 64,
               "maps that are no larger than the image");
        values_.push_back(made);
      }
    for (const int value : graph.outputs) {
      const Maps x = maps(value);
      expect(!x.is_packed && x.steps == 1, "outputs of floats, summed over the time steps");
      outputs.push_back({x.channels, x.height, x.width});
      plan_.output(x, false);
    }
    expect(plan_.finish() <= std::min(kMostArenaBytes, kMostPixelBytes * height * width),
           "a network that works in 8 KiB for each pixel, and in 16 GiB");
  }

  void run(const std::vector<std::uintptr_t>& addresses) const override { plan_.run(addresses); }

 private:
  Maps maps(int value) const {
    expect(value > 0, "only the first layer to read the image");
    return values_.at(value - 1);
  }

  std::vector<Maps> add(const Node& node, const Layer& layer) {
    if (node.layer && node.layer->source == LayerNode::kImage) return {encode(node, layer)};
    std::vector<Maps> inputs;
    for (const int value : node.inputs) inputs.push_back(maps(value));
    const Maps& x = inputs.at(0);
    const std::vector<i64>& n = node.numbers;
    switch (node.op) {
      case Node::kLayer:
        return {add_layer(*node.layer, layer, inputs)};
      case Node::kDenoise:
        return {plan_.denoise(x)};
      case Node::kSplit:
        return plan_.split(x, n);
      case Node::kJoin:
        return {plan_.join(inputs)};
      case Node::kUpsample:
        return {plan_.upsample(x, n[0])};
      case Node::kMaxPool:
        return {plan_.max_pool(x, n[0], n[1], n[2])};
      case Node::kAdd:
        return {plan_.pointwise("add", x, inputs[1], 0)};
      case Node::kSumSteps:
        return {plan_.sum_steps(x)};
      case Node::kMeanSteps:
        return {plan_.pointwise("div", plan_.sum_steps(x), {}, x.steps)};
      case Node::kLevels:
        return {plan_.pointwise("levels", x, {}, n[0])};
      case Node::kDigits:
        return x.is_packed && n[0] == 1 ? inputs : plan_.digits(x, n[0]);
      default:
        return {plan_.unpack(x)};
    }
  }

  Maps encode(const Node& node, const Layer& layer) {
    const bool is_first = values_.empty() && node.inputs[0] == 0 && node.layer->shortcut < 0;
    expect(is_first, "floats to be convolved only in the first layer");
    const i64 all = 3 * height_ * width_;
    return plan_.encode(layer, {1, 1, 3, height_, width_}, {all, all, 1, 3 * width_, 3},
                        std::max<i64>(node.layer->repeat, 1));
  }

  Maps add_layer(const LayerNode& node, const Layer& layer, std::vector<Maps> inputs) {
    std::optional<Maps> shortcut;
    if (node.shortcut >= 0) shortcut = maps(node.shortcut);
    Maps& x = inputs[0];
    if (node.source == LayerNode::kNone)
      return plan_.fire(layer, x, shortcut, node.repeat ? node.repeat : x.steps);
    if (node.source == LayerNode::kLevels) return plan_.multiply(layer, x, node.levels, shortcut);
    if (!x.is_packed) x = plan_.digits(x, 1)[0];  // spikes that were pooled as floats
    return plan_.convolve(layer, inputs, shortcut);
  }

  Plan plan_;
  i64 height_, width_;
  std::vector<Maps> values_;  // from value 1 on
};

class EngineNetwork : public uwdetect::Network {
 public:
  explicit EngineNetwork(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes)
      layers_.push_back(node.layer ? layer_of(*node.layer) : Layer{});
  }

  std::unique_ptr<uwdetect::Pass> plan(int height, int width, int threads) const override {
    return std::make_unique<EnginePass>(graph_, layers_, height, width, threads);
  }

 private:
  const Graph& graph_;
  std::vector<Layer> layers_;  // one for each node
};

}  // namespace

std::unique_ptr<uwdetect::Network> make_network(const Graph& graph) {
  [[maybe_unused]] static const auto once = thread_pool = uwdetect::ThreadPool::run;
  return std::make_unique<EngineNetwork>(graph);
}

}  // namespace uwk::detect
