/* Underwater object detection with a portable SU-YOLO file, which `uwdetect export` writes.
 *
 * A model may serve any number of detectors and threads. A detector is for one thread at a time.
 * A function that can fail returns a status, and `uwd_last_error` then says why.
 */
#ifndef UWDETECT_H
#define UWDETECT_H

#include <stddef.h>
#include <stdint.h>

#define UWD_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct uwd_model uwd_model;
typedef struct uwd_detector uwd_detector;

typedef enum uwd_status {
  UWD_OK = 0,
  UWD_BAD_ARGUMENT = 1,
  UWD_BAD_FILE = 2,        /* unreadable, damaged, past a limit, or not a portable SU-YOLO file */
  UWD_OUT_OF_RESOURCES = 3 /* memory or threads */
} uwd_status;

enum { UWD_RGB = 0, UWD_BGR = 1 };

/* Three bytes for each pixel. */
typedef struct uwd_image {
  const uint8_t* pixels;
  int32_t width, height;
  size_t row_stride; /* bytes from one row to the next */
  int32_t order;     /* UWD_RGB or UWD_BGR */
} uwd_image;

typedef struct uwd_options {
  int32_t
      size; /* the longer side that images are resized to: a multiple of 32, or 0 for as trained */
  float conf; /* only scores above this are reported */
  float iou;  /* boxes of one class that overlap more than this count as one */
} uwd_options;

typedef struct uwd_detection {
  float left, top, right, bottom; /* in the image's pixels */
  float score;
  int32_t label; /* for `uwd_model_class_name` */
} uwd_detection;

/* Why this thread's latest call failed, as UTF-8. It lasts until the thread's next failure. */
UWD_API const char* uwd_last_error(void);

UWD_API uwd_status uwd_model_load(const char* path, uwd_model** model);
/* From a file's content, which is copied. */
UWD_API uwd_status uwd_model_load_bytes(const void* bytes, size_t count, uwd_model** model);
/* Its detectors stay usable. */
UWD_API void uwd_model_free(uwd_model* model);
UWD_API int32_t uwd_model_class_count(const uwd_model* model);
/* UTF-8 that lasts as long as the model; NULL if there is no such class. */
UWD_API const char* uwd_model_class_name(const uwd_model* model, int32_t label);

/* `threads` counts the caller's own, so with 1 none is started. */
UWD_API uwd_status uwd_detector_create(const uwd_model* model, int32_t threads,
                                       uwd_detector** detector);
UWD_API void uwd_detector_free(uwd_detector* detector);

/* The trained size, conf 0.25 and iou 0.6. */
UWD_API uwd_options uwd_default_options(void);

/* Writes up to `capacity` detections, best first, and their number to `count`. If that is
 * `capacity`, there may be more. `options` may be NULL, for the defaults.
 *
 * The first frames of a size set up memory, which is kept; after them nothing is allocated.
 */
UWD_API uwd_status uwd_detect(uwd_detector* detector, const uwd_image* image,
                              const uwd_options* options, uwd_detection* detections,
                              size_t capacity, size_t* count);

#ifdef __cplusplus
}
#endif

#endif
