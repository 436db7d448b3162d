// A loaded model, and the whole way from an image to its detections.
#pragma once

#include <list>
#include <string>

#include "detect/decode.h"
#include "detect/network.h"
#include "detect/resize.h"

namespace uwdetect {

struct Model {
  // From a file's content.
  explicit Model(std::span<const char> content);
  Model(const Model&) = delete;

  // With outputs that fit the classes and strides.
  std::unique_ptr<Pass> plan(int height, int width, int threads) const;

  std::vector<std::string> names;
  int size;
  std::vector<int> strides;
  Graph graph;
  std::unique_ptr<Network> network;
};

class Detector {
 public:
  Detector(std::shared_ptr<const Model> model, int threads) : model_(model), pool_(threads) {}

  // Returns how many it wrote.
  std::size_t detect(const uwd_image& image, uwd_options options, std::span<uwd_detection> out);

 private:
  struct Planned {
    int height, width;
    std::unique_ptr<Pass> pass;
  };

  const Pass& pass_for(int height, int width);
  void prepare_input(const uwd_image& image);
  void blur_input();

  std::shared_ptr<const Model> model_;
  ThreadPool pool_;
  std::list<Planned> plans_;  // the latest first
  Letterbox letterbox_{1, 1, kLeastSize};
  std::vector<std::uint16_t> rooms_;  // for each share of the rows
  std::vector<std::uint8_t> resized_;
  std::vector<float> input_, unblurred_, outputs_;
  std::vector<std::uintptr_t> addresses_;
  Candidates candidates_;
};

}  // namespace uwdetect
