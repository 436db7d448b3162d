// One level of the Haar transform, on dense tensors.
#include "cpu/haar.h"

#include "cpu/kernel.h"

namespace uwk::wavelet {
namespace {

enum class Mode { kForward, kInverse, kSum };

// The even (Phase = 0) or odd groups of Width lanes, from a followed by b.
template <int Phase, int Width>
UWK_INLINE Vec unzip(Vec a, Vec b) {
  return shuffle(a, b, [](int i) { return (i + (i / Width + Phase) * Width) % (2 * kLanes); });
}

// The first (Half = 0) or second vector from which unzip() would give a and b.
template <int Half, int Width>
UWK_INLINE Vec zip(Vec a, Vec b) {
  return shuffle(a, b, [](int lane) {
    const int i = Half * kLanes + lane;
    return (i / (2 * Width) * Width + i % Width) % kLanes + i / Width % 2 * kLanes;
  });
}

// Reads `count` floats and deals them out to `parts`, Width at a time. The rest are 0.
template <int Parts, int Width>
UWK_INLINE void load_parts(const float* from, i64 count, Vec* parts) {
  if constexpr (Parts == 1) {
    parts[0] = count > 0 ? load(from, count) : Vec{};
  } else {
    constexpr int kHalf = Parts / 2;
    Vec low[kHalf], high[kHalf];
    load_parts<kHalf, Width>(from, count, low);
    load_parts<kHalf, Width>(from + kHalf * kLanes, count - kHalf * kLanes, high);
    for (int i = 0; i < kHalf; ++i) {
      parts[i] = unzip<0, Width>(low[i], high[i]);
      parts[i + kHalf] = unzip<1, Width>(low[i], high[i]);
    }
  }
}

template <int Parts, int Width>
UWK_INLINE void store_parts(float* to, i64 count, const Vec* parts) {
  if constexpr (Parts == 1) {
    if (count > 0) store(to, parts[0], count);
  } else {
    constexpr int kHalf = Parts / 2;
    Vec low[kHalf], high[kHalf];
    for (int i = 0; i < kHalf; ++i) {
      low[i] = zip<0, Width>(parts[i], parts[i + kHalf]);
      high[i] = zip<1, Width>(parts[i], parts[i + kHalf]);
    }
    store_parts<kHalf, Width>(to, count, low);
    store_parts<kHalf, Width>(to + kHalf * kLanes, count - kHalf * kLanes, high);
  }
}

// Where four rows of values are: in 4 / Parts runs of floats, which each interleave Parts rows.
template <int Parts, int Width = 1>
struct Runs {
  float* start[4 / Parts];
  i64 count[4 / Parts];

  UWK_INLINE Quad read(i64 at) const {
    Quad quad;
    for (int i = 0; i < 4 / Parts; ++i)
      load_parts<Parts, Width>(start[i] + at * Parts, count[i] - at * Parts, &quad[i * Parts]);
    return quad;
  }

  UWK_INLINE void write(i64 at, const Quad& quad) const {
    for (int i = 0; i < 4 / Parts; ++i)
      store_parts<Parts, Width>(start[i] + at * Parts, count[i] - at * Parts, &quad[i * Parts]);
  }
};

template <Mode mode, int Parts, int Width, typename Bands>
UWK_INLINE void transform_blocks(const Runs<Parts, Width>& pixels, const Bands& bands, i64 blocks) {
  // If Width leaves lanes over, the next step overwrites what they store.
  for (i64 at = 0; at < blocks; at += kLanes / Width * Width) {
    Quad quad = mode == Mode::kInverse ? bands.read(at) : pixels.read(at);
    if constexpr (mode == Mode::kSum) {
      store(bands.start[0] + at, butterfly(quad)[0], blocks - at);
    } else {
      for (Vec& value : quad) value *= 0.5f;
      mode == Mode::kInverse ? pixels.write(at, butterfly(quad)) : bands.write(at, butterfly(quad));
    }
  }
}

template <Mode mode>
void transform(View<float> image, View<float> bands, bool channels_last) {
  constexpr i64 kBands = mode == Mode::kSum ? 1 : 4;
  const i64 channels = image.size[1], height = image.size[2], width = image.size[3];
  const i64 rows = bands.size[2], columns = bands.size[3];
  const i64 step = channels_last ? channels : 1, line = width * step, area = rows * columns;
  prefer_huge_pages(mode == Mode::kInverse ? image : bands);
  parallel_for(image.size[0] * channels / step * rows, 16384 / line, [=](i64 begin, i64 end) {
    i64 outer = begin / rows, row = begin % rows;
    for (i64 index = begin; index < end; ++index) {
      float* top = image.data + (outer * height + 2 * row) * line;
      const bool below = 2 * row + 1 < height;
      // With few channels, a vector takes those of several pixels.
      const auto narrow = [&]<int Width>(std::integral_constant<int, Width>) {
        const i64 blocks = columns * Width;
        transform_blocks<mode>(Runs<2, Width>{{top, top + line}, {line, line * below}},
                               Runs<4>{{bands.data + index * blocks * kBands}, {4 * blocks}},
                               blocks);
      };
      if (step == 2) {
        narrow(std::integral_constant<int, 2>{});
      } else if (step == 3) {
        narrow(std::integral_constant<int, 3>{});
      } else if (step == 4) {
        narrow(std::integral_constant<int, 4>{});
      } else if (channels_last) {
        for (i64 column = 0; column < columns; ++column) {
          float* corner = top + 2 * column * step;
          const bool right = 2 * column + 1 < width;
          transform_blocks<mode>(
              Runs<1>{{corner, corner + step, corner + line, corner + line + step},
                      {step, step * right, step * below, step * right * below}},
              Runs<4>{{bands.data + (index * columns + column) * step * kBands}, {4 * step}}, step);
        }
      } else {
        float* low = bands.data + outer * kBands * area + row * columns;
        transform_blocks<mode>(Runs<2>{{top, top + line}, {width, width * below}},
                               Runs<1>{{low, low + area, low + 2 * area, low + 3 * area},
                                       {columns, columns, columns, columns}},
                               columns);
      }
      if (++row == rows) row = 0, ++outer;
    }
  });
}

void haar(View<float> image, View<float> bands, const std::string& mode, bool channels_last) {
  const auto run = mode == "forward"   ? &transform<Mode::kForward>
                   : mode == "inverse" ? &transform<Mode::kInverse>
                                       : &transform<Mode::kSum>;
  run(image, bands, channels_last);
}
UWK_KERNEL(haar);

}  // namespace
}  // namespace uwk::wavelet
