/// Passes a portable kernel its numbers and its memory.
#pragma once

#include <backplane/primitives/walk.hpp>
#include <backplane/sdk/portable/compiler.hpp>
#include <backplane/sdk/portable/text.hpp>

namespace backplane::sdk::portable::detail {

using primitives::detail::first_axes;
using primitives::detail::in_memory_order;
using primitives::detail::Walk;

/// Keeps the sources of different kernels apart in the compiler's cache.
enum class Source {
  copy_words,
  map,
  reduce,
  scan,
  sort_runs,
  merge_runs,
  write_sorted,
  scatter,
  product,
  quantized_product,
  quantized_sum,
  attention_parts,
  attention_merge
};

/// What one launch is given. A source reads word `i` as `W(i)`, and has memory `k` as the byte
/// pointer `mk`, whose offset is word `k`. So all memory is added before any word.
struct Arguments {
  void add_memory(const bp_address& address) {
    memory.push_back(address.memory);
    words.push_back(static_cast<std::int64_t>(address.offset));
  }
  void add(std::initializer_list<std::int64_t> numbers) { words.insert(words.end(), numbers); }
  void add(const std::vector<std::int64_t>& numbers) {
    words.insert(words.end(), numbers.begin(), numbers.end());
  }

  std::vector<std::int64_t> words;
  std::vector<void*> memory;
};

inline bp_address moved(const bp_address& address, std::uint64_t bytes) {
  return {address.memory, address.offset + bytes};
}

/// The words of one or two walks over the same operands: the number of axes up to the end of each,
/// and then each axis's size and strides, innermost first. Together they have up to `walk_axes`.
inline constexpr std::size_t walk_axes = max_rank + 1;
inline std::size_t walk_word_count(std::size_t operands) { return 2 + walk_axes * (operands + 1); }

inline std::vector<std::int64_t> walk_words(const Walk& first, const Walk& second = {}) {
  std::vector<std::int64_t> words{std::ssize(first.sizes),
                                  std::ssize(first.sizes) + std::ssize(second.sizes)};
  for (const Walk* walk : {&first, &second}) {
    for (std::size_t axis = walk->sizes.size(); axis-- > 0;) {
      words.push_back(walk->sizes[axis]);
      for (const Dims& strides : walk->strides) words.push_back(strides[axis]);
    }
  }
  words.resize(walk_word_count(first.strides.size()));
  return words;
}

/// Declares `{name}0`, `{name}1` and so on, the operands' offsets at a position of the first or the
/// second of the walks whose words start at `base`. A dense walk has one axis, and divides nothing.
inline std::string offsets_at(const std::string& name, const std::string& position,
                              std::size_t base, std::size_t operands, bool is_second = false) {
  const auto each = [&](const std::string& line) {
    std::string lines;
    for (std::size_t k = 0; k < operands; ++k)
      lines += filled(line, {{"offset", name + std::to_string(k)},
                             {"stride", "W(axis + " + std::to_string(k + 1) + ")"}});
    return lines;
  };
  return filled(R"({declare}{
  i64 rest = {position};
  i32 axis = {base} + 2 + {start} * {width};
  for (const i32 last = {base} + 2 + ({end} - 1) * {width}; axis < last; axis += {width}) {
    const i64 outer = (u64)rest / (u64)W(axis), inner = rest - outer * W(axis);
{inner}    rest = outer;
  }
{outermost}}
)",
                {{"declare", each("i64 {offset} = 0;\n")},
                 {"inner", each("    {offset} += inner * {stride};\n")},
                 {"outermost", each("  {offset} += rest * {stride};\n")},
                 {"position", position},
                 {"start", is_second ? "(i32)W({base})" : "0"},
                 {"end", is_second ? "(i32)W({base} + 1)" : "(i32)W({base})"},
                 {"base", std::to_string(base)},
                 {"width", std::to_string(operands + 1)}});
}

/// A compiled kernel, with a fixed count of memory and of words.
class Launcher {
 public:
  struct Shape {
    std::size_t memory, words;  ///< The offsets of the memory count as words.
    bool uses_f64 = false;
  };

  /// `source` and `variant` are all that the body and the shape depend on. In the body, `thread` is
  /// the thread's number.
  Launcher(Compiler& compiler, Source source, std::vector<std::int64_t> variant, const Shape& shape,
           const std::function<std::string()>& write_body)
      : shape_(shape), spills_(shape.memory + shape.words > most_words) {
    if (shape.uses_f64 && !compiler.has_f64()) decline("the device has no f64");
    variant.push_back(static_cast<std::int64_t>(source));
    kernel_ = compiler.kernel(variant, [&] { return source_of(write_body()); });
    if (!spills_) return;
    copy_words_ = std::make_unique<Launcher>(
        compiler, Source::copy_words, std::vector<std::int64_t>(), Shape{1, most_words - 1},
        [] { return "if (thread < W(1)) AT(i64, m0)[thread] = W(2 + (i32)thread);\n"; });
  }

  /// Words that do not fit in a kernel's arguments go to this much memory first.
  std::uint64_t spill_bytes() const { return spills_ ? shape_.words * sizeof(std::int64_t) : 0; }

  void operator()(bp_queue queue, std::int64_t threads, Arguments arguments,
                  const bp_address& spill = {}) const {
    if (threads == 0) return;
    arguments.words.resize(shape_.words);
    for (std::size_t done = 0, count = 0; spills_ && done < shape_.words; done += count) {
      count = std::min(shape_.words - done, most_words - 3);
      Arguments part;
      part.add_memory(moved(spill, done * sizeof(std::int64_t)));
      part.add({static_cast<std::int64_t>(count)});
      part.words.insert(part.words.end(), &arguments.words[done], &arguments.words[done] + count);
      (*copy_words_)(queue, static_cast<std::int64_t>(count), std::move(part));
    }
    if (spills_) {
      arguments.words = {static_cast<std::int64_t>(spill.offset)};
      arguments.memory.push_back(spill.memory);
    }
    kernel_->launch(queue, threads, arguments.words, arguments.memory);
  }

 private:
  /// OpenCL promises 1,024 bytes of arguments.
  static constexpr std::size_t most_words = 1024 / sizeof(std::int64_t);

  std::string source_of(const std::string& body) const {
    std::string parameters;
    std::string pointers;
    for (std::size_t k = 0; k < shape_.memory; ++k) {
      parameters += ", BP_GLOBAL u8* m" + std::to_string(k);
      pointers += filled("m{k} += W({k});\n", {{"k", std::to_string(k)}});
    }
    return common_source + std::string(shape_.uses_f64 ? f64_source : "") +
           filled(R"(
typedef struct { i64 at[{count}]; } Words;
#define W(i) {word}
BP_KERNEL void {name}(const Words words{parameters}) {
const i64 thread = BP_THREAD;
{pointers}{body}}
)",
                  {{"count", std::to_string(spills_ ? 1 : shape_.words)},
                   {"word", spills_ ? "AT(i64, spilt + words.at[0])[i]" : "words.at[i]"},
                   {"name", kernel_name},
                   {"parameters", parameters + (spills_ ? ", BP_GLOBAL u8* spilt" : "")},
                   {"pointers", pointers},
                   {"body", body}});
  }

  Shape shape_;
  bool spills_;
  std::shared_ptr<const CompiledKernel> kernel_;
  std::unique_ptr<Launcher> copy_words_;
};

inline std::int64_t word_of(DType dtype) { return static_cast<std::int64_t>(dtype); }
inline std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace backplane::sdk::portable::detail
