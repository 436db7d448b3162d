// The kernels and plans that the ops and the engine share. None of them needs Python.
// Each is described where it is defined.
#pragma once

#include "bits.h"
#include "cpu/currents.h"
#include "cpu/neuron.h"
#include "cpu/patches.h"

namespace uwk {

using In = View<const float>;

namespace conv {

enum Method { kByRows, kByTables };

constexpr int kMostDigits = 3;

// A convolution's input: spikes, or the binary digits of small whole numbers. Each digit is
// contiguous, of shape [T, N, H, W, words].
struct Digits {
  View<const Word> ones, twos = {}, fours = {};

  int count() const { return fours ? 3 : twos ? 2 : 1; }
  View<const Word> operator[](int place) const { return place == 2 ? fours : place ? twos : ones; }
};

std::array<i64, 3> tiling(GeometryValues geometry, bool integers);
Method choose_method(Digits x, const Geometry& shape, i64 entries, bool integers);
double relative_cost(Digits x, GeometryValues geometry);

Geometry rows_geometry(Geometry shape);
std::vector<i64> arranged_shape(i64 sets, GeometryValues geometry, bool integers);
void arrange_weights(In weight, GeometryValues geometry, View<float> arranged);
void arrange_and_convolve(Digits x, In weight, In bias, GeometryValues geometry, i64 threads,
                          View<float> out);
void collect_gradient(In partial, GeometryValues geometry, View<float> out);

void convolve(Digits x, In floats, View<const std::int8_t> integers, GeometryValues geometry,
              i64 threads, In scale, In shift, In shortcut, bool channels_last, View<float> out);
void convolve_and_fire(Digits x, In floats, View<const std::int8_t> integers,
                       GeometryValues geometry, i64 threads, In scale, In shift, In shortcut,
                       RuleValues rule, In thresholds, View<float> carried, View<Word> out);

}  // namespace conv

namespace dense {

void encode(In x, In weights, conv::GeometryValues geometry, In scale, In shift, RuleValues rule,
            In thresholds, View<float> carried, View<Word> out);
void direct_conv(In x, In weights, In bias, conv::GeometryValues geometry, bool activate,
                 View<float> out);
void float_conv(In x, In weights, conv::GeometryValues geometry, Currents currents);
void byte_conv(In x, In weights, conv::GeometryValues geometry, i64 largest_product,
               Currents currents);
bool has_depthwise_kernel(const conv::Geometry& shape);
void depthwise_conv(In x, In weights, i64 padding, float most, Currents currents);
void depthwise_conv_gradient(In x, In grad, i64 padding, View<float> partial);

}  // namespace dense

namespace denoiser {

void denoise(View<const Word> words, i64 channels, View<Word> out);

}  // namespace denoiser

namespace neuron {

void fire(In x, In v, In scale, In shift, In shortcut, RuleValues rule, In thresholds, In leaks,
          bool channels_last, View<float> spikes, View<Word> words, View<float> potentials);
void fire_backward(In x, In v, In scale, In shift, In shortcut, RuleValues rule, In thresholds,
                   In leaks, bool channels_last, In grad_spikes, In grad_potentials,
                   View<float> grad_currents, View<float> grad_start, View<float> sums_out);

}  // namespace neuron

}  // namespace uwk
