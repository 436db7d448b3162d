#include "detect/portable_file.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "detect/resize.h"

namespace uwdetect {
namespace {

constexpr int kFormatVersion = 2;
constexpr const char* kKey = "uwdetect.frozen";  // the header's place in safetensors' metadata
constexpr const char* kNotOurs = "not a uwdetect frozen detector, or a damaged one";
constexpr std::size_t kMostHeaderBytes = 32 << 20, kMostJsonValues = 1'000'000;
constexpr int kMostJsonDepth = 32, kMostClasses = 4096;

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool kComparesChecksums = false;  // they stop accidents and fuzzers, but no attacker
#else
constexpr bool kComparesChecksums = true;
#endif

std::uint32_t crc32(std::span<const char> bytes, std::uint32_t before = 0) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit)
        table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320;
    }
    return table;
  }();
  std::uint32_t crc = ~before;
  for (const char byte : bytes) crc = crc >> 8 ^ kTable[(crc ^ byte) & 255];
  return ~crc;
}

// A first pass over JSON, which builds nothing. It refuses text that would take much memory or
// stack, and finds the text of the entry "graph", which has a checksum.
class Survey final : public Json::json_sax_t {
 public:
  explicit Survey(const std::string& text) : stream_(text) {
    if (!Json::sax_parse(stream_, this)) throw BadFile(kNotOurs);
  }
  std::size_t graph_begin = 0, graph_end = 0;

  bool null() override { return count(); }
  bool boolean(bool) override { return count(); }
  bool number_integer(number_integer_t) override { return count(); }
  bool number_unsigned(number_unsigned_t) override { return count(); }
  bool number_float(number_float_t, const string_t&) override { return count(); }
  bool string(string_t&) override { return count(); }
  bool binary(binary_t&) override { return false; }
  bool start_array(std::size_t) override { return count() && ++depth_ <= kMostJsonDepth; }
  bool end_array() override { return --depth_, true; }
  bool parse_error(std::size_t, const std::string&, const Json::exception&) override {
    return false;
  }

  bool key(string_t& name) override {
    if (depth_ == 1) is_in_graph_ = name == "graph";
    return true;
  }
  bool start_object(std::size_t) override {
    if (depth_ == 1 && is_in_graph_) graph_begin = graph_end = std::size_t(stream_.tellg()) - 1;
    return start_array(0);
  }
  bool end_object() override {
    if (depth_ == 2 && is_in_graph_) graph_end = stream_.tellg();
    return end_array();
  }

 private:
  bool count() { return ++values_ <= kMostJsonValues; }

  std::istringstream stream_;
  std::size_t values_ = 0;
  int depth_ = 0;
  bool is_in_graph_ = false;
};

StoredTensor stored_tensor(const Json& entry, std::span<const char> data) {
  static const std::map<std::string, int> kElementBytes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"I16", 2}, {"F16", 2},
      {"BF16", 2}, {"I32", 4}, {"F32", 4}, {"I64", 8}, {"F64", 8}};
  StoredTensor tensor{entry.at("dtype")};
  const Json& offsets = entry.at("data_offsets");
  const char* const inside = "its tensors inside it; it is damaged or cut short";
  const std::int64_t begin = whole_number(offsets.at(0), 0, data.size(), inside);
  const std::int64_t end = whole_number(offsets.at(1), begin, data.size(), inside);
  tensor.bytes = data.subspan(begin, end - begin);
  expect_in_file(kElementBytes.contains(tensor.dtype), "tensors of known types");
  double bytes = kElementBytes.at(tensor.dtype);
  for (const Json& size : entry.at("shape"))
    bytes *= tensor.shape.emplace_back(whole_number(size, 0, kMostFileBytes, "a tensor's sizes"));
  expect_in_file(bytes == tensor.bytes.size(), "tensors as large as their shapes; it is damaged");
  return tensor;
}

void check_version(const Json& header) {
  const auto version = whole_number(header.at("format_version"), 1, 1 << 30, "a format version");
  if (version > kFormatVersion)
    throw BadFile("frozen detector format " + std::to_string(version) +
                  ", but this uwdetect reads format " + std::to_string(kFormatVersion) +
                  " and earlier");
}

}  // namespace

std::int64_t whole_number(const Json& value, std::int64_t least, std::int64_t most,
                          const char* what) {
  expect_in_file(value.is_number_integer(), what);
  const double number = value.get<double>();
  expect_in_file(least <= number && number <= most, what);
  return value.get<std::int64_t>();
}

std::string quoted(const std::string& name) {
  std::string shown = name.substr(0, 40);
  for (char& letter : shown) letter = ' ' <= letter && letter <= '~' ? letter : '?';
  return "'" + shown + "'";
}

PortableFile::PortableFile(std::span<const char> content) : bytes(content.size()) {
  expect_in_file(bytes <= kMostFileBytes, "a file of at most 1 GiB");
  std::uint64_t index_bytes = -1;
  if (bytes >= 8) std::memcpy(&index_bytes, content.data(), 8);
  if (index_bytes > kMostHeaderBytes || index_bytes + 8 > bytes) throw BadFile(kNotOurs);
  const std::string index_text(content.data() + 8, index_bytes);
  Survey{index_text};
  Json index = Json::parse(index_text);
  const Json::json_pointer place = Json::json_pointer() / "__metadata__" / kKey;
  if (!index.contains(place)) throw BadFile(kNotOurs);
  const std::string text = index.at(place);
  const Survey survey(text);
  Json header = Json::parse(text);
  check_version(header);

  index.erase("__metadata__");
  const std::span<const char> data = content.subspan(8 + index_bytes);
  std::size_t tensor_bytes = 0;
  for (const auto& [name, entry] : index.items())
    tensor_bytes += (tensors[name] = stored_tensor(entry, data)).bytes.size();
  expect_in_file(tensor_bytes == data.size(), "tensors that fill it; it is damaged");
  std::uint32_t crc = 0;
  for (const auto& [name, tensor] : tensors) crc = crc32(tensor.bytes, crc);
  if (kComparesChecksums && header.contains("crc32") && header.at("crc32") != crc)
    throw BadFile("damaged; its tensors do not match their checksum");
  crc = crc32(std::span(text).subspan(survey.graph_begin, survey.graph_end - survey.graph_begin));
  if (kComparesChecksums && header.at("graph_crc32") != crc)
    throw BadFile("damaged; its graph does not match its checksum");

  model = header.at("model");
  names = header.at("names").get<std::vector<std::string>>();
  expect_in_file(!names.empty() && names.size() <= kMostClasses, "from 1 to 4096 class names");
  const char* const sizes = "a size that is a multiple of 32 from 64 to 4096";
  size = whole_number(header.at("size"), kLeastSize, kMostSize, sizes);
  expect_in_file(size % kMultiple == 0, sizes);
  for (const Json& stride : header.at("strides"))
    strides.push_back(whole_number(stride, 1, kMultiple, "a list of strides up to 32"));
  expect_in_file(!strides.empty() && strides.size() <= 8, "a list of strides up to 32");
  graph = std::move(header.at("graph"));
}

std::vector<char> read_file(const char* path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);  // only of ordinary files
  if (error) throw BadFile("cannot be read: " + error.message());
  expect_in_file(bytes <= kMostFileBytes, "a file of at most 1 GiB");
  std::vector<char> content(bytes);
  if (!std::ifstream(path, std::ios::binary).read(content.data(), bytes))
    throw BadFile(std::string("cannot be read: ") + std::strerror(errno));
  return content;
}

}  // namespace uwdetect
