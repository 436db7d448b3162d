// Choosing among the copies of the engine. CMakeLists.txt gives each a namespace of its own.
#include <algorithm>
#include <cstdlib>
#include <string>

#include "cpu/isas.h"
#include "detect/errors.h"
#include "detect/network.h"

#define UWD_DECLARE_ENGINE(isa)                                              \
  namespace uwk_##isa::detect {                                              \
    std::unique_ptr<uwdetect::Network> make_network(const uwdetect::Graph&); \
  }
UWD_DECLARE_ENGINE(baseline)
UWD_DECLARE_ENGINE(avx2)
UWD_DECLARE_ENGINE(avx512)
UWD_DECLARE_ENGINE(avx512vbmi)

namespace uwdetect {

std::unique_ptr<Network> make_network(const Graph& graph) {
  const std::vector<const char*> isas = uwk::supported_isas();
  const char* const named = std::getenv("UWK_ISA");
  const std::string isa = named && *named ? named : isas.back();
  expect_argument(std::find(isas.begin(), isas.end(), isa) != isas.end(),
                  "UWK_ISA to name an instruction set that this CPU has");
#ifdef __x86_64__
  if (isa == "avx512vbmi") return uwk_avx512vbmi::detect::make_network(graph);
  if (isa == "avx512") return uwk_avx512::detect::make_network(graph);
  if (isa == "avx2") return uwk_avx2::detect::make_network(graph);
#endif
  return uwk_baseline::detect::make_network(graph);
}

}  // namespace uwdetect
