/* Prints the detections in a binary PPM image: detect MODEL IMAGE.ppm [THREADS [REPEATS]] */
#include <stdio.h>
#include <stdlib.h>
#include <uwdetect.h>

enum { CAPACITY = 1000 };

static void stop(const char* message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static uint8_t* read_ppm(const char* path, int* width, int* height) {
  FILE* file = fopen(path, "rb");
  int top = 0;
  if (!file || fscanf(file, "P6 %5d %5d %5d", width, height, &top) != 3 || fgetc(file) == EOF ||
      *width < 1 || *height < 1 || top != 255)
    stop("the image must be a binary PPM file of 8 bits, without comments");
  const size_t bytes = (size_t)3 * *width * *height;
  uint8_t* pixels = malloc(bytes);
  if (!pixels || fread(pixels, 1, bytes, file) != bytes)
    stop("the image is cut short, or too large");
  fclose(file);
  return pixels;
}

int main(int argc, char** argv) {
  if (argc < 3) stop("usage: detect MODEL.safetensors IMAGE.ppm [THREADS [REPEATS]]");
  uwd_model* model;
  uwd_detector* detector;
  if (uwd_model_load(argv[1], &model) != UWD_OK ||
      uwd_detector_create(model, argc > 3 ? atoi(argv[3]) : 1, &detector) != UWD_OK)
    stop(uwd_last_error());

  int width, height;
  uint8_t* pixels = read_ppm(argv[2], &width, &height);
  const uwd_image image = {pixels, width, height, (size_t)3 * width, UWD_RGB};

  /* A camera's loop repeats only this call. */
  static uwd_detection found[CAPACITY];
  size_t count = 0;
  for (int repeats = argc > 4 ? atoi(argv[4]) : 1; repeats > 0; --repeats)
    if (uwd_detect(detector, &image, NULL, found, CAPACITY, &count) != UWD_OK)
      stop(uwd_last_error());

  for (const uwd_detection* each = found; each < found + count; ++each)
    printf("%.2f %.2f %.2f %.2f %.4f %s\n", each->left, each->top, each->right, each->bottom,
           each->score, uwd_model_class_name(model, each->label));
  free(pixels);
  uwd_detector_free(detector);
  uwd_model_free(model);
  return 0;
}
