#include "detect/detector.h"

#include <algorithm>

#include "detect/portable_file.h"

namespace uwdetect {

constexpr std::size_t kMostPlans = 8;

Model::Model(std::span<const char> content) {
  const PortableFile file(content);
  if (file.model != "suyolo")
    throw BadFile("it holds " + quoted(file.model) +
                  ", but only SU-YOLO runs here; export WaveDet to ONNX");
  names = file.names, size = file.size, strides = file.strides;
  graph = read_graph(file);
  network = make_network(graph);
  plan(kLeastSize, kLeastSize, 1);  // so that a bad file is refused now
}

std::unique_ptr<Pass> Model::plan(int height, int width, int threads) const {
  std::unique_ptr<Pass> pass;
  try {
    pass = network->plan(height, width, threads);
  } catch (const std::invalid_argument& error) {
    throw BadFile(std::string("the steps do not fit together: ") + error.what());
  }
  const auto fits = [&](const Pass::Output& map, int stride) {
    return map.channels == 4 * kBins + std::ssize(names) && map.rows * stride == height &&
           map.columns * stride == width;
  };
  if (!std::equal(pass->outputs.begin(), pass->outputs.end(), strides.begin(), strides.end(), fits))
    throw BadFile("its outputs do not fit its class names and strides");
  return pass;
}

const Pass& Detector::pass_for(int height, int width) {
  const auto known = std::find_if(plans_.begin(), plans_.end(), [&](const Planned& planned) {
    return planned.height == height && planned.width == width;
  });
  if (known != plans_.end())
    plans_.splice(plans_.begin(), plans_, known);
  else
    plans_.push_front({height, width, model_->plan(height, width, pool_.threads())});
  if (plans_.size() > kMostPlans) plans_.pop_back();
  return *plans_.front().pass;
}

void Detector::prepare_input(const uwd_image& image) {
  const std::int64_t rows = letterbox_.fitted().padded_height, shares = pool_.threads();
  const std::int64_t length = 3 * letterbox_.fitted().padded_width;
  rooms_.resize(shares * letterbox_.room());
  resized_.resize(rows * length), input_.resize(rows * length);
  auto fill = [&](std::int64_t share) {
    for (std::int64_t y = rows * share / shares; y < rows * (share + 1) / shares; ++y) {
      std::uint8_t* const row = &resized_[y * length];
      letterbox_.write_row(image, y, &rooms_[share * letterbox_.room()], row);
      std::transform(row, row + length, &input_[y * length],
                     [](int level) { return level / 255.f; });
    }
  };
  const auto task = [](std::int64_t begin, std::int64_t end, void* context) {
    for (std::int64_t share = begin; share < end; ++share)
      (*static_cast<decltype(fill)*>(context))(share);
  };
  ThreadPool::run(0, shares, 1, task, &fill);
}

// The edges' pixels stand in for those outside.
void Detector::blur_input() {
  const int height = letterbox_.fitted().padded_height, width = letterbox_.fitted().padded_width;
  unblurred_ = input_;
  for (int y = 0; y < height; ++y)
    for (int x = 0; x < width; ++x)
      for (int c = 0; c < 3; ++c) {
        float sum = 0;
        for (int tap = 0; tap < 9; ++tap) {
          const int row = std::clamp(y + tap / 3 - 1, 0, height - 1);
          const int column = std::clamp(x + tap % 3 - 1, 0, width - 1);
          sum += model_->graph.blur[9 * c + tap] * unblurred_[3 * (row * width + column) + c];
        }
        input_[3 * (y * width + x) + c] = sum;
      }
}

std::size_t Detector::detect(const uwd_image& image, uwd_options options,
                             std::span<uwd_detection> out) {
  const ThreadPool::Use use(pool_);
  letterbox_.reset(image.width, image.height, options.size ? options.size : model_->size);
  const uwd_fitted fitted = letterbox_.fitted();
  const Pass& pass = pass_for(fitted.padded_height, fitted.padded_width);
  prepare_input(image);
  if (!model_->graph.blur.empty()) blur_input();

  const int classes = model_->names.size();
  std::size_t cells = 0;
  for (const Pass::Output& map : pass.outputs) cells += map.rows * map.columns;
  outputs_.resize(cells * (4 * kBins + classes));
  candidates_.reserve(cells * classes);
  addresses_.assign(1, reinterpret_cast<std::uintptr_t>(input_.data()));
  const float* next = outputs_.data();
  for (const Pass::Output& map : pass.outputs) {
    addresses_.push_back(reinterpret_cast<std::uintptr_t>(next));
    next += map.rows * map.columns * map.channels;
  }
  pass.run(addresses_);

  for (std::size_t level = 0; level < pass.outputs.size(); ++level) {
    const auto [channels, rows, columns] = pass.outputs[level];
    const auto* const values = reinterpret_cast<const float*>(addresses_[1 + level]);
    candidates_.add_map({values, 1, channels, int(rows), int(columns), model_->strides[level]},
                        classes, options.conf);
  }
  return candidates_.pick(options.iou, {image.width, image.height, fitted}, out);
}

}  // namespace uwdetect
