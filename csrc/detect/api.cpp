// The C functions: they check their arguments, and turn exceptions into a status and a message.
#include <cstdio>
#include <system_error>

#include "detect/detector.h"
#include "detect/portable_file.h"

struct uwd_model {
  std::shared_ptr<const uwdetect::Model> shared;
};

struct uwd_detector : uwdetect::Detector {
  using Detector::Detector;
};

namespace uwdetect {
namespace {

constexpr int kMostSide = 1 << 20, kMostThreads = 256;

thread_local char last_error[1024];

uwd_status fail(uwd_status status, const char* path, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%.700s%s%s", path ? path : "", path ? ": " : "",
                message);
  return status;
}

// `path`, if given, is the file that a failure is about.
template <typename Body>
uwd_status guarded(Body body, const char* path = nullptr) noexcept {
  try {
    body();
    return UWD_OK;
  } catch (const BadFile& error) {
    return fail(UWD_BAD_FILE, path, error.what());
  } catch (const Json::exception&) {
    return fail(UWD_BAD_FILE, path,
                "not a whole frozen detector: an entry is missing, or of the wrong type");
  } catch (const std::invalid_argument& error) {
    return fail(UWD_BAD_ARGUMENT, nullptr, error.what());
  } catch (const std::bad_alloc&) {
    return fail(UWD_OUT_OF_RESOURCES, path, "out of memory");
  } catch (const std::exception& error) {
    return fail(UWD_OUT_OF_RESOURCES, path, error.what());
  }
}

void check(const uwd_image* image) {
  expect_argument(image && image->pixels, "an image with pixels");
  const auto is_side = [](int side) { return 0 < side && side <= kMostSide; };
  expect_argument(is_side(image->width) && is_side(image->height),
                  "an image whose sides are from 1 to 1048576");
  expect_argument(image->row_stride >= 3 * std::size_t(image->width),
                  "a row stride of at least 3 bytes for each pixel");
  expect_argument(image->order == UWD_RGB || image->order == UWD_BGR,
                  "the order UWD_RGB or UWD_BGR");
}

uwd_options checked(const uwd_options* given) {
  const uwd_options options = given ? *given : uwd_default_options();
  const int size = options.size;
  expect_argument(!size || (kLeastSize <= size && size <= kMostSize && size % kMultiple == 0),
                  "a size of 0, or a multiple of 32 from 64 to 4096");
  expect_argument(0 <= options.conf && options.conf <= 1, "conf from 0 to 1");
  expect_argument(0 <= options.iou && options.iou <= 1, "iou from 0 to 1");
  return options;
}

void load(std::span<const char> content, uwd_model** model) {
  *model = new uwd_model{std::make_shared<const Model>(content)};
}

}  // namespace
}  // namespace uwdetect

using namespace uwdetect;

const char* uwd_last_error() { return last_error; }

uwd_status uwd_model_load(const char* path, uwd_model** model) {
  if (model) *model = nullptr;
  const auto body = [&] {
    expect_argument(path && model, "a path, and a place for the model");
    load(read_file(path), model);
  };
  return guarded(body, path);
}

uwd_status uwd_model_load_bytes(const void* bytes, size_t count, uwd_model** model) {
  if (model) *model = nullptr;
  return guarded([&] {
    expect_argument(bytes && model, "bytes, and a place for the model");
    load({static_cast<const char*>(bytes), count}, model);
  });
}

void uwd_model_free(uwd_model* model) { delete model; }

int32_t uwd_model_class_count(const uwd_model* model) {
  return model ? model->shared->names.size() : 0;
}

const char* uwd_model_class_name(const uwd_model* model, int32_t label) {
  const bool is_known = 0 <= label && label < uwd_model_class_count(model);
  return is_known ? model->shared->names[label].c_str() : nullptr;
}

uwd_status uwd_detector_create(const uwd_model* model, int32_t threads, uwd_detector** detector) {
  if (detector) *detector = nullptr;
  return guarded([&] {
    expect_argument(model && detector, "a model, and a place for the detector");
    expect_argument(1 <= threads && threads <= kMostThreads, "from 1 to 256 threads");
    *detector = new uwd_detector(model->shared, threads);
  });
}

void uwd_detector_free(uwd_detector* detector) { delete detector; }

uwd_options uwd_default_options() { return {.size = 0, .conf = 0.25f, .iou = 0.6f}; }

uwd_status uwd_detect(uwd_detector* detector, const uwd_image* image, const uwd_options* options,
                      uwd_detection* detections, size_t capacity, size_t* count) {
  if (count) *count = 0;
  return guarded([&] {
    expect_argument(detector && count && (detections || !capacity),
                    "a detector, and places for the detections and their count");
    check(image);
    *count = detector->detect(*image, checked(options), {detections, capacity});
  });
}

uwd_fitted uwd_fit(int32_t width, int32_t height, int32_t size) { return fit(width, height, size); }

uwd_status uwd_letterbox(const uwd_image* image, int32_t size, uint8_t* out) {
  return guarded([&] {
    check(image);
    const Letterbox letterbox(image->width, image->height, size);
    std::vector<std::uint16_t> room(letterbox.room());
    const std::int64_t length = 3 * letterbox.fitted().padded_width;
    for (int y = 0; y < letterbox.fitted().padded_height; ++y)
      letterbox.write_row(*image, y, room.data(), out + y * length);
  });
}

uwd_status uwd_decode_maps(const uwd_level* levels, int32_t level_count, int32_t classes,
                           const uwd_placement* placement, const uwd_options* options,
                           uwd_detection* detections, size_t capacity, size_t* count) {
  return guarded([&] {
    Candidates candidates;
    for (const uwd_level& level : std::span(levels, level_count))
      candidates.add_map(level, classes, options->conf);
    *count = candidates.pick(options->iou, *placement, {detections, capacity});
  });
}

uwd_status uwd_decode_boxes(const float* boxes, const float* scores, int64_t cells, int32_t classes,
                            const uwd_placement* placement, const uwd_options* options,
                            uwd_detection* detections, size_t capacity, size_t* count) {
  return guarded([&] {
    Candidates candidates;
    candidates.add_boxes(boxes, scores, cells, classes, options->conf);
    *count = candidates.pick(options->iou, *placement, {detections, capacity});
  });
}

uwd_status uwd_check_file(const char* path) {
  return guarded([&] { PortableFile{read_file(path)}; }, path);
}
