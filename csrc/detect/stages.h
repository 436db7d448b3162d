// The stages around a network, which Python also uses around PyTorch and ONNX Runtime.
// This header is not installed: models/uwdetect/native/library.py is its only other reader.
#pragma once

#include "uwdetect.h"

extern "C" {

// An image's size once its longer side is `size`, and once that is padded for a network.
struct uwd_fitted {
  int32_t width, height, padded_width, padded_height;
};

// An original image's size, and its place in a network's input.
struct uwd_placement {
  int32_t width, height;
  uwd_fitted fitted;
};

// One image's raw map at one stride: 64 box logits, then the classes'. Steps count floats.
struct uwd_level {
  const float* values;
  int64_t channel_step, cell_step;
  int32_t rows, columns, stride;
};

UWD_API uwd_fitted uwd_fit(int32_t width, int32_t height, int32_t size);
// `out` gets contiguous RGB rows of the padded size.
UWD_API uwd_status uwd_letterbox(const uwd_image* image, int32_t size, uint8_t* out);

// These two end as `uwd_detect` does.
UWD_API uwd_status uwd_decode_maps(const uwd_level* levels, int32_t level_count, int32_t classes,
                                   const uwd_placement* placement, const uwd_options* options,
                                   uwd_detection* detections, size_t capacity, size_t* count);
// From each cell's xyxy box and its score for each class.
UWD_API uwd_status uwd_decode_boxes(const float* boxes, const float* scores, int64_t cells,
                                    int32_t classes, const uwd_placement* placement,
                                    const uwd_options* options, uwd_detection* detections,
                                    size_t capacity, size_t* count);

// Checks all of either detector's portable file but the meaning of its steps.
UWD_API uwd_status uwd_check_file(const char* path);
}
