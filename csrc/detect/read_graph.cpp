// From the steps in a portable file, of either format, to a `Graph`.
//
// One image runs at a time, and the engine keeps its own layout. So the steps that reshape maps or
// lay them out anew have nothing to do here, and nor has the arithmetic on sizes that serves them.
#include <bit>
#include <set>

#include "detect/read_layer.h"

namespace uwdetect {
namespace {

constexpr std::size_t kMostSteps = 2000, kMostParts = 16;
constexpr std::int64_t kMostTimeSteps = 64;
constexpr int kNoMaps = -1;

using Values = std::vector<int>;  // the graph's numbers for what a step has made

class GraphReader {
 public:
  explicit GraphReader(const PortableFile& file) : tensors_(file), stored_(file.graph) {}

  Graph read() && {
    const auto version = whole_number(stored_.at("version"), 1, 1 << 30, "a program version");
    if (version > 2) throw BadFile("program version " + std::to_string(version) + " is unknown");
    const Json& steps = stored_.at("steps");
    expect_in_file(steps.is_array() && steps.size() <= kMostSteps, "at most 2000 steps");
    for (std::size_t index = 0; index < steps.size(); ++index) try {
        version == 1 ? take_first_format(steps[index]) : take(steps[index]);
      } catch (const BadFile& error) {
        throw BadFile("step " + std::to_string(index) + ": " + error.what());
      }
    graph_.outputs = all_maps(stored_.at(version == 1 ? "output" : "outputs"));
    return std::move(graph_);
  }

 private:
  void take(const Json& step) {
    const std::string op = step.at("op");
    const Json& result = step.at("result");
    const std::size_t count = result.is_array() ? result.size() : !result.is_null();
    const bool is_on_sizes = op == "size" || op == "expect" || op.starts_with("math.");
    const Values made =
        is_on_sizes ? Values(count, kNoMaps) : operate(op, step.at("args"), step.at("kwargs"));
    expect_in_file(made.size() == count, "as many results as the operation has");
    for (const int value : made) known_.push_back({value});
  }

  Values operate(const std::string& op, const Json& args, const Json& named) {
    static const std::set<std::string> kWithoutWork{"regroup", "Tensor.contiguous", "identity",
                                                    "Tensor.flatten", "Tensor.unflatten"};
    const auto argument = [&](std::size_t index, const char* name) -> const Json& {
      return index < args.size() ? args.at(index) : named.at(name);
    };
    const auto number = [&](std::size_t index, const char* name, int least, int most) {
      return whole_number(argument(index, name), least, most, "a small whole number");
    };
    if (op == "layer") return layer(args.at(0).at("layer"), args.at(1), args.at(2), args.at(4));
    if (op == "ops.concat_channels") return add({Node::kJoin, all_maps(args.at(0))});
    if (op == "torch.cat") return number(1, "dim", 1, 1), add({Node::kJoin, all_maps(args.at(0))});
    if (op == "pointwise" && args.at(0) == "add")
      return add({Node::kAdd, {maps(args.at(1)), maps(args.at(2))}});
    if (op == "pointwise" && args.at(0) == "levels")
      return add({Node::kLevels, {maps(args.at(1))}, {number(2, "other", 1, 127)}});

    const auto x = [&] { return Values{maps(args.at(0))}; };
    if (kWithoutWork.contains(op)) return x();
    if (op == "F.pad") return x();  // `blur` pads for itself
    if (op == "ops.spike_denoise") return add({Node::kDenoise, x()});
    if (op == "ops.unpack_spikes") return add({Node::kUnpack, x()});
    if (op == "ops.pack_spikes" || op == "pack_known_spikes") return add({Node::kDigits, x(), {1}});
    if (op == "ops.upsample_spikes")
      return add({Node::kUpsample, x(), {number(1, "factor", 1, 4)}});
    if (op == "ops.split_channels") return split(x(), argument(1, "sizes"));
    if (op == "binary_digits") {
      const std::int64_t most = number(1, "most", 1, 7);
      return add({Node::kDigits, x(), {most}, int(std::bit_width(std::uint64_t(most)))});
    }
    if (op == "max_pool") {
      const std::int64_t size = number(1, "size", 1, 15);
      return add({Node::kMaxPool,
                  x(),
                  {size, number(2, "stride", 1, 4), number(3, "padding", 0, (size - 1) / 2)}});
    }
    if (op == "Tensor.sum" || op == "Tensor.mean") {
      number(1, "dim", 0, 0);
      return add({op == "Tensor.sum" ? Node::kSumSteps : Node::kMeanSteps, x()});
    }
    throw BadFile("unknown operation " + quoted(op));
  }

  // There, step i gives value i + 1, which may be a list, and has its arguments by name.
  void take_first_format(const Json& step) {
    static const std::map<std::string, std::string> kSources{
        {"fire", "none"}, {"encode", "floats"}, {"spike_conv2d", "spikes"}};
    static const std::map<std::string, std::string> kRenamed{
        {"channels_last", "identity"}, {"pad_replicate", "F.pad"}, {"concat", "torch.cat"},
        {"sum", "Tensor.sum"},         {"mean", "Tensor.mean"},    {"step_max_pool2d", "max_pool"}};
    const std::string op = step.at("op");
    const Json& inputs = step.at("inputs");
    Json named = step.at("attributes");
    if (op == "constant" || op == "type_as") {
      if (op == "constant") constant_ = named.at("value");
      known_.push_back({kNoMaps});
    } else if (op == "item") {
      const Values& parts = known(inputs.at(0));
      const auto index =
          whole_number(named.at("index"), 0, std::int64_t(parts.size()) - 1, "a part");
      known_.push_back({parts[index]});
    } else if (op == "filter2d") {
      known_.push_back(blur(constant_, inputs.at(0)));
    } else if (kSources.contains(op)) {
      named["source"] = kSources.at(op);
      named["form"] = {named["stride"], named["padding"], named["dilation"], named["groups"]};
      named["repeats"] = !named["repeat"].is_null();
      if (!named["neuron"].is_null()) named["neuron"] = Json::object({{"neuron", named["neuron"]}});
      const Json shortcut = inputs.size() > 1 ? inputs.at(1) : Json();
      known_.push_back(layer(named, inputs.at(0), shortcut, named["repeat"]));
    } else {
      const std::string renamed = kRenamed.contains(op) ? kRenamed.at(op) : "ops." + op;
      if (op == "sum" || op == "mean") named["dim"] = Json(named.at("dim").at(0));
      if (op == "step_max_pool2d")
        named["padding"] = whole_number(named.at("size"), 1, 15, "a window") / 2;
      const bool takes_a_list = op == "concat" || op == "concat_channels";
      known_.push_back(
          operate(renamed, Json::array({takes_a_list ? inputs : inputs.at(0)}), named));
    }
  }

  Values layer(const Json& parts, const Json& x, const Json& shortcut, const Json& steps) {
    if (parts.at("source") == "floats" && parts.at("form").at(3) == 3)
      return blur(parts.at("weight"), x);
    LayerNode made = read_layer(parts, tensors_);
    if (!shortcut.is_null()) made.shortcut = maps(shortcut);
    if (parts.value("repeats", false))
      made.repeat = whole_number(steps, 1, kMostTimeSteps, "up to 64 time steps");
    return add({.op = Node::kLayer,
                .inputs = x.is_array() ? all_maps(x) : Values{maps(x)},
                .layer = std::move(made)});
  }

  Values blur(const Json& weight, const Json& x) {
    const StoredTensor& taps = tensors_.find(weight, 4);
    const bool is_first = maps(x) == 0 && graph_.nodes.empty() && graph_.blur.empty();
    expect_in_file(is_first && taps.shape == std::vector<std::int64_t>{3, 1, 3, 3},
                   "at most one filter, of 3x3, on the image");
    graph_.blur = TensorReader::finite_floats(taps);
    return {0};
  }

  Values split(Values x, const Json& sizes) {
    Node node{Node::kSplit, x};
    for (const Json& size : sizes.is_object() ? sizes.at("tuple") : sizes)
      node.numbers.push_back(whole_number(size, 1, kMostChannels, "the sizes of parts"));
    expect_in_file(node.numbers.size() <= kMostParts, "up to 16 parts");
    node.results = node.numbers.size();
    return add(std::move(node));
  }

  Values add(Node node) {
    Values made;
    for (int i = 0; i < node.results; ++i) made.push_back(next_value_++);
    graph_.nodes.push_back(std::move(node));
    return made;
  }

  const Values& known(const Json& reference) const {
    const Json& number = reference.is_object() ? reference.at("value") : reference;
    return known_[whole_number(number, 0, known_.size() - 1, "one of the earlier values")];
  }

  int maps(const Json& reference) const {
    const Values& values = known(reference);
    expect_in_file(values.size() == 1 && values[0] != kNoMaps, "maps as an operand");
    return values[0];
  }

  Values all_maps(const Json& references) const {
    expect_in_file(references.is_array() && !references.empty() && references.size() <= kMostParts,
                   "a list of up to 16 values");
    Values values;
    for (const Json& reference : references) values.push_back(maps(reference));
    return values;
  }

  TensorReader tensors_;
  const Json& stored_;
  Graph graph_;
  std::vector<Values> known_{{0}};  // by the file's numbers
  int next_value_ = 1;
  Json constant_;  // the latest, which in format 1 is a filter's taps
};

}  // namespace

Graph read_graph(const PortableFile& file) { return GraphReader(file).read(); }

}  // namespace uwdetect
