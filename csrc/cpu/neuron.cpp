// The multi-step neuron, with SeBN's scale and shift and a shortcut in front of it.
#include "cpu/neuron.h"

#include "bits.h"
#include "cpu/core.h"
#include "cpu/grid.h"

namespace uwk::neuron {

struct Drive {
  In x, v, scale, shift, shortcut;
  In thresholds, leaks;  // [C], in the place of the rule's

  Neuron cell(const RuleValues& rule) const {
    Neuron cell(rule);
    cell.divides = cell.divides && !leaks;
    return cell;
  }

  // A copy of which the compiler knows that it has no such tables.
  UWK_INLINE Drive without_tables() const { return {x, v, scale, shift, shortcut, {}, {}}; }

  UWK_INLINE void start(const Run& run, const Neuron& cell, Vec* potentials) const {
    const float* given = run.in(v, 0);
    for (int i = 0; i < run.vectors(); ++i)
      potentials[i] = given ? run.read(given, i) : splat(cell.rest);
  }

  UWK_INLINE Neuron::Lanes lanes(const Run& run, const Neuron& cell, int i) const {
    return {thresholds ? run.entries(thresholds.data + run.channel, i) : splat(cell.threshold),
            leaks ? run.entries(leaks.data + run.channel, i) : splat(cell.leak)};
  }

  // Advances the potentials by step t, and calls see(i, potential that fires, threshold).
  template <typename See>
  UWK_INLINE void step(const Run run, const Neuron cell, i64 t, Vec* potentials, See see) const {
    const float *values = run.in(x, t), *added = run.in(shortcut, t);
    const float *scales = run.row(scale, t), *shifts = run.row(shift, t);
    for (int i = 0; i < run.vectors(); ++i) {
      Vec current = run.stream(values, i);
      if (scales) current = current * run.entries(scales, i) + run.entries(shifts, i);
      if (added) current += run.stream(added, i);
      const Neuron::Lanes own = lanes(run, cell, i);
      see(i, cell.step(potentials[i], current, own), own.threshold);
    }
  }

  // Calls body(drive, neuron, whether it has no tables and resets at once). That is compiled for
  // each common kind of neuron, which then tests less for each vector.
  template <typename Body>
  UWK_INLINE void specialise(const Neuron& cell, Body body) const {
    if (thresholds || leaks || !(cell.is_ordinary() || cell.is_common_integer()))
      body(*this, cell, std::false_type());
    else if (cell.is_common_integer())
      body(without_tables(), cell.as_common_integer(), std::true_type());
    else if (cell.is_common_leaky())
      body(without_tables(), cell.as_ordinary().as_common_leaky(), std::true_type());
    else
      body(without_tables(), cell.as_ordinary(), std::true_type());
  }
};

// Fills either `spikes` or, for channels-last input, `words`; and any `potentials`: the last steps.
void fire(In x, In v, In scale, In shift, In shortcut, RuleValues rule, In thresholds, In leaks,
          bool channels_last, View<float> spikes, View<Word> words, View<float> potentials) {
  const Drive any_drive{x, v, scale, shift, shortcut, thresholds, leaks};
  const Neuron any_cell = any_drive.cell(rule);
  const i64 steps = x.size[0], first_kept = steps - (potentials ? potentials.size[0] : 0);
  prefer_huge_pages(spikes);
  prefer_huge_pages(potentials);
  Tiles(x.size, channels_last).for_each_run([&](const Run run) {
    any_drive.specialise(
        any_cell, [&](const Drive& drive, const Neuron cell, auto) UWK_INLINE_LAMBDA {
          Vec now[kRunVectors];
          drive.start(run, cell, now);
          for (i64 t = 0; t < steps; ++t) {
            if (words) {
              Word* out = words.at(t, 0, run.position) + run.channel / 32;
              Word word = 0;
              drive.step(run, cell, t, now, [&](int i, Vec charged, Vec level) {
                const unsigned bit = i * kLanes;
                const Word fired = cell.is_ordinary()
                                       ? bits_at_least(charged, level)
                                       : bits_at_least(cell.spike(charged, level), splat(1));
                word = (bit % 32 ? word : 0) | fired << bit % 32;
                out[bit / 32] = word;
              });
              const i64 last = (run.length - 1) / 32;
              out[last] = word & channel_mask(run.length, last);
            } else {
              float* out = run.in(spikes, t);
              drive.step(run, cell, t, now, [&](int i, Vec charged, Vec level) UWK_INLINE_LAMBDA {
                run.write(out, i, cell.output(cell.spike(charged, level)));
              });
            }
            if (t < first_kept) continue;
            float* kept = run.in(potentials, t - first_kept);
            for (int i = 0; i < run.vectors(); ++i) run.write(kept, i, now[i]);
          }
        });
  });
}

// Any `sums_out` gets two sums for each step and channel. With a scale, those are of the current's
// gradient and of that times x. Otherwise they are the gradients of the threshold and the leak.
void fire_backward(In x, In v, In scale, In shift, In shortcut, RuleValues rule, In thresholds,
                   In leaks, bool channels_last, In grad_spikes, In grad_potentials,
                   View<float> grad_currents, View<float> grad_start, View<float> sums_out) {
  const Drive any_drive{x, v, scale, shift, shortcut, thresholds, leaks};
  const Neuron any_cell = any_drive.cell(rule);
  const i64 steps = x.size[0], rows = grad_currents.size[0];
  const i64 first_kept = steps - (grad_potentials ? grad_potentials.size[0] : 0);
  prefer_huge_pages(grad_currents);
  const auto totals = sum_runs(x.size, rows, channels_last, [&] {
    return [&, history = std::vector<Vec>(steps * kRunVectors)](const Run run, Sums& sums) mutable {
      any_drive.specialise(any_cell, [&](const Drive& drive, const Neuron cell,
                                         auto is_usual) UWK_INLINE_LAMBDA {
        const int vectors = run.vectors();
        Vec now[kRunVectors], grad_v[kRunVectors], gathered[kRunVectors];
        Vec* const charges = history.data();
        drive.start(run, cell, now);
        for (i64 t = 0; t < steps; ++t)
          drive.step(run, cell, t, now,
                     [&](int i, Vec charged, Vec) { charges[t * vectors + i] = charged; });
        if (!is_usual) drive.start(run, cell, now);

        const bool sums_currents = sums_out && scale, learns = !is_usual && sums_out && !scale;
        for (i64 t = steps - 1; t >= 0; --t) {
          const float *from_spikes = run.in(grad_spikes, t), *values = run.in(x, t);
          const float* from_v = t >= first_kept ? run.in(grad_potentials, t - first_kept) : nullptr;
          float* out = t < rows ? run.in(grad_currents, t) : nullptr;
          const bool last = t == steps - 1;
          for (int i = 0; i < vectors; ++i) {
            const Neuron::Lanes own = drive.lanes(run, cell, i);
            Vec carried = last ? Vec{} : grad_v[i], before{};  // a usual neuron needs no `before`
            if (from_v) carried += run.read(from_v, i);
            if (!is_usual)
              before = t ? cell.discharge(charges[(t - 1) * vectors + i], own.threshold) : now[i];
            const auto grads =
                cell.backward(before, learns ? run.read(values, i) : Vec{},
                              charges[t * vectors + i], own, run.stream(from_spikes, i), carried);
            Vec grad = grads.current;
            grad_v[i] = carried;
            if (rows < steps) grad = gathered[i] = last ? grad : grad + gathered[i];
            if (!out) continue;
            run.write(out, i, grad);
            if (sums_currents) sums.add(run, t, i, grad, grad * run.read(values, i));
            if (learns) sums.add(run, t, i, grads.threshold, grads.leak);
          }
        }
        if (float* out = run.in(grad_start, 0))
          for (int i = 0; i < vectors; ++i) run.write(out, i, grad_v[i]);
      });
    };
  });
  if (sums_out) std::copy(totals.begin(), totals.end(), sums_out.data);
}

}  // namespace uwk::neuron
