/// The example's data files are refused by name, or hold just what is read from them. An input is
/// one byte for the length of the file of labels, that file, and then the file of images.
#include <fstream>

#include "fashion/dataset.hpp"
#include "properties.hpp"

namespace backplane::fuzz {
namespace {

std::string big_endian(std::initializer_list<std::size_t> numbers) {
  std::string bytes;
  for (const std::size_t number : numbers) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  }
  return bytes;
}

/// Writes in the working directory. Truncating a file would make some file systems flush it.
void replace_file(const char* name, std::string_view content) {
  std::remove(name);
  std::ofstream file(name, std::ios::binary);
  require(static_cast<bool>(file << content << std::flush), "the input can be written", name);
}

void check_dataset(std::string_view labels, std::string_view images) {
  replace_file("fuzz-labels-idx1-ubyte", labels);
  replace_file("fuzz-images-idx3-ubyte", images);
  fashion::Dataset data;
  try {
    data = fashion::Dataset::read(".", "fuzz");
  } catch (const fashion::DataError& error) {
    check_message(error.what(), "./fuzz-");
    return;
  }
  const std::size_t count = data.labels.size();
  require(count > 0 && data.pixels.size() == count * 28 * 28, "each label has one image");
  std::string plain_labels = big_endian({0x801, count});
  for (const std::int32_t label : data.labels) {
    require(label >= 0 && label <= 9, "each label is a class");
    plain_labels += static_cast<char>(label);
  }
  std::string plain_images = big_endian({0x803, count, 28, 28});
  plain_images.append(data.pixels.begin(), data.pixels.end());
  require(labels.starts_with("\x1f\x8b") || labels == plain_labels, "the labels round-trip");
  require(images.starts_with("\x1f\x8b") || images == plain_images, "the images round-trip");
}

}  // namespace
}  // namespace backplane::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0 || data[0] >= size) return 0;
  const std::string_view files = backplane::fuzz::as_text(data + 1, size - 1);
  backplane::fuzz::check_dataset(files.substr(0, data[0]), files.substr(data[0]));
  return 0;
}
