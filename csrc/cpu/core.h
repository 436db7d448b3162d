// The kernels and plans that the ops and the engine share. None of them needs Python.
// Each is described where it is defined.
#pragma once

#include "bits.h"
#include "cpu/neuron.h"
#include "cpu/patches.h"

namespace uwk {

using In = View<const float>;

namespace conv {

enum Method { kByRows, kByTables };

double firing_rate(View<const Word> words, i64 channels);
std::array<i64, 3> tiling(GeometryValues geometry, bool integers);
Method choose_method(View<const Word> words, const Geometry& shape, i64 entries, bool integers);
double relative_cost(View<const Word> words, GeometryValues geometry);

void convolve(View<const Word> words, In floats, View<const std::int8_t> integers,
              GeometryValues geometry, i64 threads, In scale, In shift, In shortcut,
              bool channels_last, View<float> out);
void convolve_and_fire(View<const Word> words, In floats, View<const std::int8_t> integers,
                       GeometryValues geometry, i64 threads, In scale, In shift, In shortcut,
                       RuleValues rule, In thresholds, View<float> carried, View<Word> out);

}  // namespace conv

namespace dense {

void encode(In x, In weights, conv::GeometryValues geometry, In scale, In shift, RuleValues rule,
            In thresholds, View<float> carried, View<Word> out);

}  // namespace dense

namespace denoiser {

void denoise(View<const Word> words, i64 channels, View<Word> out);

}  // namespace denoiser

namespace neuron {

void fire(In x, In v, In scale, In shift, In shortcut, RuleValues rule, In thresholds,
          bool channels_last, View<float> spikes, View<Word> words, View<float> potentials);
void fire_backward(In x, In v, In scale, In shift, In shortcut, RuleValues rule, bool channels_last,
                   In grad_spikes, In grad_potentials, View<float> grad_currents,
                   View<float> grad_start, View<float> sums_out);

}  // namespace neuron

}  // namespace uwk
