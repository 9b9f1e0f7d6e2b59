#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <system_error>

namespace fashion {
namespace {

class IdxFile {
 public:
  /// Reads the header of a file of bytes, whose items have the shape `item`.
  IdxFile(const std::filesystem::path& plain, const std::vector<std::uint32_t>& item)
      : path_(std::filesystem::is_regular_file(plain, ignored_) ? plain.native()
                                                                : plain.native() + ".gz"),
        file_(gzopen(path_.c_str(), "rb"), gzclose) {
    if (!file_) {
      reject("cannot open it: " + std::generic_category().message(errno) +
             ". Install the package dataset-fashion-mnist, or name its folder with --data");
    }
    if (number() != 0x800 + 1 + item.size())
      reject(std::string("it is not an IDX file of ") + (item.empty() ? "labels" : "images"));
    count_ = number();
    if (count_ == 0) reject("it holds no items");
    if (count_ > max_items) {
      reject("its header promises " + std::to_string(count_) + " items, and the limit is " +
             std::to_string(max_items));
    }
    for (const std::uint32_t size : item) {
      if (number() != size) reject("its images are not 28 by 28");
      item_bytes_ *= size;
    }
  }

  std::size_t count() const { return count_; }

  std::vector<std::uint8_t> items() {
    // Only a read past the end makes zlib check the file's trailer.
    std::vector<std::uint8_t> bytes = take(count_ * item_bytes_, 1);
    if (bytes.size() > count_ * item_bytes_) reject("it is longer than its header says");
    return bytes;
  }

  [[noreturn]] void reject(const std::string& cause) const {
    std::string shown = path_;
    std::replace_if(
        shown.begin(), shown.end(), [](unsigned char byte) { return std::iscntrl(byte); }, '?');
    throw DataError(shown + ": " + cause);
  }

 private:
  void check_stream() const {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) reject("cannot read it: " + std::generic_category().message(errno));
    if (code != Z_OK)
      reject(code == Z_BUF_ERROR ? "it is truncated" : "its compressed data is damaged");
  }

  /// Touches only as much memory as the file really fills.
  std::vector<std::uint8_t> take(std::size_t size, std::size_t optional = 0) {
    std::vector<std::uint8_t> bytes;
    bytes.reserve(size + optional);
    for (int got = 1; got > 0 && bytes.size() < size + optional;) {
      const std::size_t start = bytes.size();
      bytes.resize(std::min<std::size_t>(size + optional, start + (1 << 18)));
      got = gzread(file_.get(), &bytes[start], static_cast<unsigned>(bytes.size() - start));
      check_stream();
      bytes.resize(start + got);
    }
    if (bytes.size() < size) reject("it is truncated");
    return bytes;
  }

  std::uint32_t number() {
    std::uint32_t value = 0;
    for (const std::uint8_t byte : take(4)) value = value << 8 | byte;
    return value;
  }

  std::error_code ignored_;
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::size_t count_ = 0;
  std::size_t item_bytes_ = 1;
};

}  // namespace

Dataset Dataset::read(const std::filesystem::path& folder, const std::string& split) {
  IdxFile images(folder / (split + "-images-idx3-ubyte"), {side, side});
  IdxFile labels(folder / (split + "-labels-idx1-ubyte"), {});
  if (labels.count() != images.count()) {
    labels.reject("it has " + std::to_string(labels.count()) + " labels for " +
                  std::to_string(images.count()) + " images");
  }
  Dataset data{images.items(), {}};
  for (const std::uint8_t label : labels.items()) {
    if (label >= classes)
      labels.reject("it has the label " + std::to_string(label) + ", and the classes are 0 to 9");
    data.labels.push_back(label);
  }
  return data;
}

}  // namespace fashion
