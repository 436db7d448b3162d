// What uwdetect.h promises and Python cannot see: api MODEL.safetensors
#include <uwdetect.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#define CHECK(condition)                                                                \
  if (!(condition)) {                                                                   \
    std::fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, uwd_last_error()); \
    std::exit(1);                                                                       \
  }

// The library allocates only through these.
static std::atomic<long> allocations;
void* operator new(std::size_t bytes) { return ++allocations, std::malloc(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const auto unit = std::size_t(alignment);
  return ++allocations, std::aligned_alloc(unit, (bytes + unit - 1) / unit * unit);
}

constexpr int kWidth = 301, kHeight = 170, kCapacity = 500;

struct Found {
  uwd_detection all[kCapacity] = {};
  std::size_t count = 0;

  Found(uwd_detector* detector, const uwd_image& image) {
    const uwd_options options{128, 0.002f, 0.6f};
    CHECK(uwd_detect(detector, &image, &options, all, kCapacity, &count) == UWD_OK);
  }
  bool operator==(const Found& other) const { return !std::memcmp(this, &other, sizeof other); }
};

int main(int, char** argv) {
  uwd_model* model;
  uwd_detector *alone, *shared;
  CHECK(uwd_model_load("no such file", &model) == UWD_BAD_FILE && !model);
  CHECK(std::strstr(uwd_last_error(), "no such file: cannot be read"));
  CHECK(uwd_model_load_bytes("short", 5, &model) == UWD_BAD_FILE);
  CHECK(uwd_model_load(argv[1], &model) == UWD_OK);
  CHECK(uwd_model_class_name(model, 0) &&
        !uwd_model_class_name(model, uwd_model_class_count(model)));
  CHECK(uwd_detector_create(model, 0, &alone) == UWD_BAD_ARGUMENT);
  CHECK(uwd_detector_create(model, 1, &alone) == UWD_OK);
  CHECK(uwd_detector_create(model, 3, &shared) == UWD_OK);
  uwd_model_free(model);

  constexpr int kStride = 3 * kWidth + 13;
  std::vector<std::uint8_t> rgb(3 * kWidth * kHeight), bgr(kStride * kHeight);
  for (std::size_t i = 0; i < rgb.size(); ++i) {
    const std::size_t y = i / 3 / kWidth, x = i / 3 % kWidth, channel = i % 3;
    bgr[y * kStride + 3 * x + 2 - channel] = rgb[i] =
        (x / 3 * 7919 + y / 3 * 104729) * (channel + 1) % 251;
  }
  uwd_image image{rgb.data(), kWidth, kHeight, 3 * kWidth, UWD_RGB};
  const Found first(alone, image);
  CHECK(first.count > 0);
  CHECK(first == Found(alone, {bgr.data(), kWidth, kHeight, kStride, UWD_BGR}));
  CHECK(first == Found(shared, image));

  for (std::uint8_t& level : rgb) level /= 2;
  const Found darker(alone, image);
  const long before = allocations;
  CHECK(before > 0);
  for (int frame = 0; frame < 3; ++frame) CHECK(darker == Found(alone, image));
  CHECK(allocations == before);

  std::size_t count;
  image.row_stride = kWidth;
  CHECK(uwd_detect(alone, &image, nullptr, nullptr, 0, &count) == UWD_BAD_ARGUMENT);
  CHECK(std::strstr(uwd_last_error(), "row stride"));
  uwd_detector_free(alone), uwd_detector_free(shared);
}
