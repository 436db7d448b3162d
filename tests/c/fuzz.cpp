// libFuzzer's target: loads a file, and detects with whatever loads.
//
// Most bytes of a real file are weights, where a change finds nothing, and any change of length
// would spoil its first eight. So an input that starts with eight digits is only the JSON of a
// file, and the digits say how many bytes of weights to put after that.
#include <uwdetect.h>

#include <algorithm>
#include <cctype>
#include <random>
#include <string>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

// Most changes of bytes only spoil the JSON. So every other one is to a digit or a whole number,
// which reaches the checks of shapes, and the kernels.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  static const char* const kNumbers[] = {"0",  "1",  "2",  "3",    "4",          "7",    "16",
                                         "33", "64", "-1", "8192", "4294967296", "1e38", "null"};
  std::mt19937 random(seed);
  std::string text(data, data + size);
  const std::size_t first =
      size > 8 ? text.find_first_of("0123456789", 8 + random() % (size - 8)) : text.npos;
  if (random() % 2 || first == text.npos) return LLVMFuzzerMutate(data, size, room);
  const std::size_t length = std::min(text.find_first_not_of("0123456789", first), size) - first;
  if (random() % 2)
    text.replace(first, length, kNumbers[random() % std::size(kNumbers)]);
  else
    text[first + length - 1] = '0' + random() % 10;
  return text.copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string file(data, data + size);
  if (size > 8 && data[0] == '0' && std::all_of(data, data + 8, isdigit)) {
    const std::uint64_t json_bytes = size - 8;
    file.append(std::stoul(file.substr(0, 8)), '\x3e');  // as a float, 0.186
    file.replace(0, 8, reinterpret_cast<const char*>(&json_bytes), 8);
  }
  const std::vector<char> exact(file.begin(), file.end());  // with no spare room to hide an overrun
  uwd_model* model;
  uwd_detector* detector;
  if (uwd_model_load_bytes(exact.data(), exact.size(), &model) != UWD_OK) return 0;
  if (uwd_detector_create(model, 1, &detector) == UWD_OK) {
    const std::vector<std::uint8_t> pixels(3 * 50 * 20, 200);
    const uwd_image image{pixels.data(), 50, 20, 3 * 50, UWD_RGB};
    const uwd_options options{64, 0.01f, 0.6f};
    uwd_detection found[10];
    std::size_t count;
    uwd_detect(detector, &image, &options, found, 10, &count);
  }
  uwd_detector_free(detector), uwd_model_free(model);
  return 0;
}
