// Between channels-last and contiguous floats.
#include "cpu/engine/moving.h"
#include "cpu/kernel.h"

namespace uwk {

// `x` is contiguous, of shape [batch, rows, columns].
void transpose_matrices(In x, View<float> out) {
  prefer_huge_pages(out);
  engine::put_channels_first(x.data, x.size[0], x.size[1], x.size[2], out.data, x.size[2], 0);
}
UWK_KERNEL(transpose_matrices);

}  // namespace uwk
