// A graph on the engine. network.cpp is compiled for each instruction set, and the rest only once.
#pragma once

#include <memory>
#include <span>

#include "detect/graph.h"
#include "detect/thread_pool.h"

namespace uwdetect {

// The network for one size of image. It borrows the `Network` that made it.
class Pass {
 public:
  struct Output {
    std::int64_t channels, rows, columns;
  };

  virtual ~Pass() = default;
  // `addresses` are those of the image and then of each output, all as floats with channels last.
  virtual void run(const std::vector<std::uintptr_t>& addresses) const = 0;

  std::vector<Output> outputs;
};

// It borrows its graph. Steps that do not fit together are an `invalid_argument` when planned.
class Network {
 public:
  virtual ~Network() = default;
  virtual std::unique_ptr<Pass> plan(int height, int width, int threads) const = 0;
};

// For the fastest instruction set that this CPU has, or the one that UWK_ISA names.
std::unique_ptr<Network> make_network(const Graph& graph);

}  // namespace uwdetect
