// Failures, which api.cpp turns into a status and a message.
#pragma once

#include <stdexcept>
#include <string>

namespace uwdetect {

struct BadFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void expect_in_file(bool holds, const char* what) {
  if (!holds) throw BadFile(std::string("expected ") + what);
}

inline void expect_argument(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("expected ") + what);
}

}  // namespace uwdetect
