// The multi-step neuron, with SeBN's scale and shift and a shortcut in front of it.
#include "cpu/neuron.h"

#include "bits.h"
#include "cpu/core.h"
#include "cpu/grid.h"

namespace uwk::neuron {

struct Drive {
  In x, v, scale, shift, shortcut, thresholds;

  UWK_INLINE void start(const Run& run, const Neuron& cell, Vec* potentials) const {
    const float* given = run.in(v, 0);
    for (int i = 0; i < run.vectors(); ++i)
      potentials[i] = given ? run.read(given, i) : splat(cell.rest);
  }

  // Advances the potentials by step t, and calls see(i, potential before the reset, threshold).
  template <typename See>
  UWK_INLINE void step(const Run run, const Neuron cell, i64 t, Vec* potentials, See see) const {
    const float *values = run.in(x, t), *added = run.in(shortcut, t);
    const float *scales = run.row(scale, t), *shifts = run.row(shift, t);
    const float* levels = thresholds ? thresholds.data + run.channel : nullptr;
    for (int i = 0; i < run.vectors(); ++i) {
      Vec current = run.stream(values, i);
      if (scales) current = current * run.entries(scales, i) + run.entries(shifts, i);
      if (added) current += run.stream(added, i);
      const Vec level = levels ? run.entries(levels, i) : splat(cell.threshold);
      see(i, cell.fire(potentials[i], current, level), level);
    }
  }
};

// Fills either `spikes` or, for channels-last input, `words`; and any `potentials`: the last steps.
void fire(In x, In v, In scale, In shift, In shortcut, RuleValues rule, In thresholds,
          bool channels_last, View<float> spikes, View<Word> words, View<float> potentials) {
  const Drive drive{x, v, scale, shift, shortcut, thresholds};
  const Neuron cell(rule);
  const i64 steps = x.size[0], first_kept = steps - (potentials ? potentials.size[0] : 0);
  prefer_huge_pages(spikes);
  prefer_huge_pages(potentials);
  Tiles(x.size, channels_last).for_each_run([&](const Run run) {
    Vec now[kRunVectors];
    drive.start(run, cell, now);
    for (i64 t = 0; t < steps; ++t) {
      if (words) {
        Word* out = words.at(t, 0, run.position) + run.channel / 32;
        Word word = 0;
        drive.step(run, cell, t, now, [&](int i, Vec charged, Vec level) {
          const unsigned bit = i * kLanes;
          word = (bit % 32 ? word : 0) | bits_at_least(charged, level) << bit % 32;
          out[bit / 32] = word;
        });
        const i64 last = (run.length - 1) / 32;
        out[last] = word & channel_mask(run.length, last);
      } else {
        float* out = run.in(spikes, t);
        drive.step(run, cell, t, now, [&](int i, Vec charged, Vec level) {
          run.write(out, i, cell.spike(charged, level));
        });
      }
      if (t < first_kept) continue;
      float* kept = run.in(potentials, t - first_kept);
      for (int i = 0; i < run.vectors(); ++i) run.write(kept, i, now[i]);
    }
  });
}

void fire_backward(In x, In v, In scale, In shift, In shortcut, RuleValues rule, bool channels_last,
                   In grad_spikes, In grad_potentials, View<float> grad_currents,
                   View<float> grad_start, View<float> sums_out) {
  const Drive drive{x, v, scale, shift, shortcut, {}};
  const i64 steps = x.size[0], rows = grad_currents.size[0];
  const i64 first_kept = steps - (grad_potentials ? grad_potentials.size[0] : 0);
  prefer_huge_pages(grad_currents);
  const auto totals = sum_runs(x.size, rows, channels_last, [&] {
    return [&, history = std::vector<Vec>(steps * kRunVectors)](const Run run, Sums& sums) mutable {
      const Neuron cell(rule);
      const int vectors = run.vectors();
      Vec now[kRunVectors], grad_v[kRunVectors], gathered[kRunVectors];
      Vec* const charges = history.data();
      drive.start(run, cell, now);
      for (i64 t = 0; t < steps; ++t)
        drive.step(run, cell, t, now,
                   [&](int i, Vec charged, Vec) { charges[t * vectors + i] = charged; });

      for (i64 t = steps - 1; t >= 0; --t) {
        const float *from_spikes = run.in(grad_spikes, t), *values = run.in(x, t);
        const float* from_v = t >= first_kept ? run.in(grad_potentials, t - first_kept) : nullptr;
        float* out = t < rows ? run.in(grad_currents, t) : nullptr;
        const bool last = t == steps - 1, summing = bool(sums_out);
        for (int i = 0; i < vectors; ++i) {
          Vec carried = last ? Vec{} : grad_v[i];
          if (from_v) carried += run.read(from_v, i);
          Vec grad = cell.backward(charges[t * vectors + i], run.stream(from_spikes, i), carried);
          grad_v[i] = carried;
          if (rows < steps) grad = gathered[i] = last ? grad : grad + gathered[i];
          if (!out) continue;
          run.write(out, i, grad);
          if (summing) sums.add(run, t, i, grad, grad * run.read(values, i));
        }
      }
      if (float* out = run.in(grad_start, 0))
        for (int i = 0; i < vectors; ++i) run.write(out, i, grad_v[i]);
    };
  });
  if (sums_out) std::copy(totals.begin(), totals.end(), sums_out.data);
}

}  // namespace uwk::neuron
