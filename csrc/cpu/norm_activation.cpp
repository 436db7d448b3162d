// Batch norm and an activation without memory, for training, in two passes each way. Maps are
// rows, [pixels, channels], with a multiple of 16 channels. Unlike SeBN's kernels, whose tables
// these share, they read and write bfloat16 as well as float32.
#include <optional>

#include "cpu/kernel.h"
#include "cpu/neuron.h"

namespace uwk::norm_activation {
namespace {

using In = View<const float>;
constexpr i64 kBlockValues = 4096;  // so that a block stays in the first cache for all its columns

// A vector's worth of channels, in a block of rows.
struct Column {
  i64 first_row, end_row, channel;
};

// Calls visit(part, column) over all of `x`. The parts do not depend on the number of threads, and
// so neither do sums over them.
template <typename T, typename Visit>
void for_each_column(View<const T> x, i64 parts, Visit visit) {
  const i64 rows = x.size[0], channels = x.size[1];
  const i64 block = std::max<i64>(kBlockValues / channels, 8), part_rows = ceil_div(rows, parts);
  parallel_for(parts, 32768 / (part_rows * channels), [&](i64 begin, i64 end) {
    for (i64 part = begin; part < end; ++part) {
      const i64 last = std::min((part + 1) * part_rows, rows);
      for (i64 row = part * part_rows; row < last; row += block)
        for (i64 c = 0; c < channels; c += kLanes)
          visit(part, Column{row, std::min(row + block, last), c});
    }
  });
}

UWK_INLINE void add_to(float* total, Vec part) { store(total, load(total) + part); }

struct SiLU {
  UWK_INLINE static Vec sigmoid(Vec x) {
    const Vec e = exp_negative(-absolute(x));
    return (x < 0 ? e : splat(1)) / (1 + e);
  }
  UWK_INLINE Vec forward(Vec x) const { return x * sigmoid(x); }
  UWK_INLINE Vec backward(Vec x, Vec grad) const {
    const Vec s = sigmoid(x);
    return grad * s * fma(x, 1 - s, splat(1));
  }
};

// A neuron's one step from rest.
template <bool kIsCommonInteger>
struct OneStep {
  Neuron given;

  UWK_INLINE Neuron cell() const { return kIsCommonInteger ? given.as_common_integer() : given; }
  UWK_INLINE Neuron::Lanes lanes() const { return {splat(cell().threshold), splat(given.leak)}; }
  UWK_INLINE Vec charged(Vec x) const {
    Vec v = splat(given.rest);
    return cell().step(v, x, lanes());
  }
  UWK_INLINE Vec forward(Vec x) const {
    return cell().output(cell().spike(charged(x), lanes().threshold));
  }
  UWK_INLINE Vec backward(Vec x, Vec grad) const {
    Vec grad_v{};
    return cell().backward(splat(given.rest), x, charged(x), lanes(), grad, grad_v).current;
  }
};

using Rule = std::optional<RuleValues>;  // none stands for SiLU

template <typename Body>
void with_activation(const Rule& rule, Body body) {
  if (!rule) return body(SiLU{});
  const Neuron cell(*rule);
  cell.is_common_integer() ? body(OneStep<true>{cell}) : body(OneStep<false>{cell});
}

constexpr i64 kParts = 64;

template <typename T>
void find_moments(View<const T> x, View<float> mean, View<float> var) {
  const i64 channels = x.size[1];
  std::vector<float> sums(kParts * 2 * channels);
  // Sums are taken about the first row, so that a large mean does not drown the rest.
  for (i64 c = 0; c < channels; c += kLanes) store(mean.data + c, load(x.data + c));
  for_each_column(x, kParts, [=, sums = sums.data()](i64 part, const Column column) {
    const Vec pivot = load(mean.data + column.channel);
    Vec total{}, squares{};
    for (i64 row = column.first_row; row < column.end_row; ++row) {
      const Vec offset = load(x.at(row) + column.channel) - pivot;
      total += offset, squares = fma(offset, offset, squares);
    }
    add_to(sums + 2 * part * channels + column.channel, total);
    add_to(sums + (2 * part + 1) * channels + column.channel, squares);
  });
  for (i64 c = 0; c < channels; ++c) {
    double offset = 0, square = 0;
    for (i64 part = 0; part < kParts; ++part)
      offset += sums[2 * part * channels + c], square += sums[(2 * part + 1) * channels + c];
    offset /= x.size[0], square /= x.size[0];
    mean.data[c] += offset, var.data[c] = std::max(square - offset * offset, 0.0);
  }
}

template <typename T>
void activate(View<const T> x, In scale, In shift, const Rule& rule, View<T> out) {
  prefer_huge_pages(out);
  with_activation(rule, [&](const auto activation) {
    for_each_column(x, kParts, [=](i64, const Column column) {
      const i64 c = column.channel, channels = x.size[1], stride = x.stride[0];
      const Vec scales = load(scale.data + c), shifts = load(shift.data + c);
      for (i64 row = column.first_row; row < column.end_row; ++row) {
        const Vec normed = fma(load(x.data + row * stride + c), scales, shifts);
        store(out.data + row * channels + c, activation.forward(normed));
      }
    });
  });
}

// `out` gets the gradient of the norm's result. `sums`, [2, 1, parts, C], starts as zeros and gets
// the sums of that and of that times `x`.
template <typename T>
void through_activation(View<const T> x, View<const T> grad, In scale, In shift, const Rule& rule,
                        View<float> sums, View<T> out) {
  prefer_huge_pages(out);
  with_activation(rule, [&](const auto activation) {
    for_each_column(x, sums.size[2], [=](i64 part, const Column column) {
      const i64 c = column.channel, channels = x.size[1];
      const i64 stride = x.stride[0], grad_stride = grad.stride[0];
      const Vec scales = load(scale.data + c), shifts = load(shift.data + c);
      Vec total{}, weighted{};
      for (i64 row = column.first_row; row < column.end_row; ++row) {
        const Vec value = load(x.data + row * stride + c);
        const Vec inner = activation.backward(fma(value, scales, shifts),
                                              load(grad.data + row * grad_stride + c));
        total += inner, weighted = fma(inner, value, weighted);
        store(out.data + row * channels + c, inner);
      }
      add_to(sums.at(0, 0, part) + c, total), add_to(sums.at(1, 0, part) + c, weighted);
    });
  });
}

// grad = grad * scale + x * slope + offset
template <typename T>
void through_norm(View<const T> x, In scale, In slope, In offset, View<T> grad) {
  for_each_column(x, kParts, [=](i64, const Column column) {
    const i64 c = column.channel, channels = x.size[1], stride = x.stride[0];
    const Vec scales = load(scale.data + c), slopes = load(slope.data + c);
    const Vec offsets = load(offset.data + c);
    for (i64 row = column.first_row; row < column.end_row; ++row) {
      T* const place = grad.data + row * channels + c;
      store(place, fma(load(place), scales, fma(load(x.data + row * stride + c), slopes, offsets)));
    }
  });
}

}  // namespace

// Python picks between the two types by the size of a tensor's elements.
#define UWK_FOR_BOTH_FLOATS(name)           \
  UWK_KERNEL_AS(name, float, &name<float>); \
  UWK_KERNEL_AS(name, Bfloat16, &name<Bfloat16>)

UWK_FOR_BOTH_FLOATS(find_moments);
UWK_FOR_BOTH_FLOATS(activate);
UWK_FOR_BOTH_FLOATS(through_activation);
UWK_FOR_BOTH_FLOATS(through_norm);

}  // namespace uwk::norm_activation
