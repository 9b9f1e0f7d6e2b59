#include "onednn.hpp"

#include <dnnl.hpp>
#include <optional>
#include <unordered_map>

namespace backplane::cpu::onednn {
namespace {

using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
using Sizes = dnnl::memory::dims;
using Part = sdk::Convolution::Part;
constexpr auto f32 = dnnl::memory::data_type::f32;

/// Never destroyed, since kernels may be released during exit.
const dnnl::engine& engine() {
  static const auto* const instance = [] {
    // The framework caches kernels. At its default size oneDNN's own cache takes hundreds of MB.
    if (dnnl::get_primitive_cache_capacity() == 1024) dnnl::set_primitive_cache_capacity(32);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *instance;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);  // Whatever the environment asks for.
  return result;
}

/// Version 3 takes a primitive's arguments directly, and version 2 in a descriptor of their own.
template <class P, class... Hint, class... Arguments>
typename P::primitive_desc describe(const std::tuple<Hint...>& hint,
                                    const Arguments&... arguments) {
  return std::apply(
      [&](const Hint&... forward) {
#if DNNL_VERSION_MAJOR >= 3
        return typename P::primitive_desc(engine(), arguments..., forward..., attributes());
#else
        return typename P::primitive_desc(typename P::desc(arguments...), attributes(), engine(),
                                          forward...);
#endif
      },
      hint);
}

Sizes sizes(const Dims& dims) { return {dims.begin(), dims.end()}; }
Sizes sizes(const sdk::Window::Pair& pair, std::int64_t less = 0) {
  return {pair[0] - less, pair[1] - less};
}
Description strided(const Layout& layout) {
  return {sizes(layout.shape), f32, sizes(layout.strides)};
}

/// Primitives that run one after another, on operands and on scratch memory.
class Sequence final : public Primitive {
 public:
  explicit Sequence(sdk::ScratchPlan& scratch) : scratch_(scratch) {}

  dnnl::memory operand(std::size_t index, const Description& description) {
    return bind(index, 0, description);
  }
  dnnl::memory temporary(const Description& description) {
    return bind(in_scratch, scratch_.reserve(description.get_size()), description);
  }

  void add(const dnnl::primitive_desc_base& description,
           std::unordered_map<int, dnnl::memory> arguments) {
    if (description.scratchpad_desc().get_size() > 0)
      arguments[DNNL_ARG_SCRATCHPAD] = temporary(description.scratchpad_desc());
    steps_.emplace_back(dnnl::primitive(description.get()), std::move(arguments));
    if (description.get_kind() != dnnl::primitive::kind::reorder)
      implementation_ = description.impl_info_str();
  }
  void reorder(const dnnl::memory& to, const dnnl::memory& from) {
    add(dnnl::reorder::primitive_desc(from, to, attributes()),
        {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  /// The operand that holds constant weights, which `pack` brings from one form into the other.
  dnnl::memory packed_operand(std::size_t index, const Description& packed,
                              const Description& given) {
    packed_ = packed;
    unpacked_ = given;
    return operand(index, packed);
  }
  std::uint64_t packed_bytes() const override { return packed_.get_size(); }
  void pack(std::byte* packed, std::byte* weights) override {
    dnnl::memory from(unpacked_, engine(), weights);
    dnnl::memory to(packed_, engine(), packed);
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }

  std::string implementation() const override { return implementation_; }

  void run(const Pointers& operands, std::byte* scratch) override {
    for (const Binding& binding : bindings_) {
      binding.memory.set_data_handle(binding.index == in_scratch ? scratch + binding.offset
                                                                 : operands[binding.index]);
    }
    for (const auto& [primitive, arguments] : steps_) primitive.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  static constexpr std::size_t in_scratch = 4;
  struct Binding {
    dnnl::memory memory;
    std::size_t index;
    std::uint64_t offset;
  };

  dnnl::memory bind(std::size_t index, std::uint64_t offset, const Description& description) {
    bindings_.push_back({dnnl::memory(description, engine(), DNNL_MEMORY_NONE), index, offset});
    return bindings_.back().memory;
  }

  sdk::ScratchPlan& scratch_;
  dnnl::stream stream_{engine()};
  std::vector<Binding> bindings_;
  std::vector<std::pair<dnnl::primitive, std::unordered_map<int, dnnl::memory>>> steps_;
  std::string implementation_;
  Description packed_, unpacked_;
};

}  // namespace

std::string version() {
  const dnnl::version_t& found = *dnnl::version();
  return std::to_string(found.major) + "." + std::to_string(found.minor) + "." +
         std::to_string(found.patch);
}

std::unique_ptr<Primitive> convolution(const sdk::Convolution& op, const Layout& weights,
                                       sdk::ScratchPlan& scratch) {
  const Description x(sizes(op.operands[Part::x].shape), f32, Format::nhwc);
  const Description y(sizes(op.operands[Part::y].shape), f32, Format::nhwc);
  const Description bias =
      op.has_bias ? Description({weights.shape[0]}, f32, Format::a) : Description();
  Sizes shape = sizes(weights.shape);
  Sizes strides = sizes(weights.strides);
  if (op.window.groups > 1) {
    shape[0] /= op.window.groups;
    strides.insert(strides.begin(), shape[0] * strides[0]);
    shape.insert(shape.begin(), op.window.groups);
  }
  // For a fixed layout of the weights oneDNN may pick a reference kernel, hundreds of times slower.
  const Description any(shape, f32, Format::any);
  // Below AVX-512, kernels for images in blocks of channels gain more than the two reorders cost.
  const bool in_blocks = simd().lanes <= 8 && op.window.groups == 1 && weights.shape[0] >= 64 &&
                         weights.shape[1] >= 64 && weights.shape[2] * weights.shape[3] > 1;
  const auto inner = [&](Part part) {
    return Description(sizes(op.operands[part].shape), f32, in_blocks ? Format::any : Format::nhwc);
  };
  const auto direct = dnnl::algorithm::convolution_direct;
  const Sizes stride = sizes(op.window.stride);
  const Sizes gaps = sizes(op.window.dilation, 1);
  const Sizes padding = sizes(op.window.padding);
  const auto forward = describe<dnnl::convolution_forward>(
      std::tuple(),
      op.written == Part::y ? dnnl::prop_kind::forward_inference
                            : dnnl::prop_kind::forward_training,
      direct, inner(Part::x), any, bias, inner(Part::y), stride, gaps, padding, padding);

  auto steps = std::make_unique<Sequence>(scratch);
  const std::array given{steps->operand(Part::x, x), steps->operand(Part::w, {shape, f32, strides}),
                         steps->operand(Part::y, y)};
  std::unordered_map<int, dnnl::memory> arguments;
  if (op.has_bias)
    arguments[op.written == Part::y ? DNNL_ARG_BIAS : DNNL_ARG_DIFF_BIAS] =
        steps->operand(Part::bias, bias);
  std::optional<dnnl::memory> written;
  const auto in_form = [&](Part part, const Description& chosen) {
    if (part == Part::w && op.operands[part].is_constant)
      return steps->packed_operand(part, chosen, given[part].get_desc());
    if (chosen == given[part].get_desc()) return dnnl::memory(given[part]);
    dnnl::memory copy = steps->temporary(chosen);
    if (part == op.written) {
      written = copy;
    } else {
      steps->reorder(copy, given[part]);
    }
    return copy;
  };

  if (op.written == Part::y) {
    arguments.insert({{DNNL_ARG_SRC, in_form(Part::x, forward.src_desc())},
                      {DNNL_ARG_WEIGHTS, in_form(Part::w, forward.weights_desc())},
                      {DNNL_ARG_DST, in_form(Part::y, forward.dst_desc())}});
    steps->add(forward, arguments);
  } else if (op.written == Part::x) {
    const auto backward =
        describe<dnnl::convolution_backward_data>(std::tuple(forward), direct, inner(Part::x), any,
                                                  inner(Part::y), stride, gaps, padding, padding);
    steps->add(backward, {{DNNL_ARG_DIFF_SRC, in_form(Part::x, backward.diff_src_desc())},
                          {DNNL_ARG_WEIGHTS, in_form(Part::w, backward.weights_desc())},
                          {DNNL_ARG_DIFF_DST, in_form(Part::y, backward.diff_dst_desc())}});
  } else {
    const auto backward = describe<dnnl::convolution_backward_weights>(
        std::tuple(forward), direct, inner(Part::x), any, bias, inner(Part::y), stride, gaps,
        padding, padding);
    arguments.insert({{DNNL_ARG_SRC, in_form(Part::x, backward.src_desc())},
                      {DNNL_ARG_DIFF_WEIGHTS, in_form(Part::w, backward.diff_weights_desc())},
                      {DNNL_ARG_DIFF_DST, in_form(Part::y, backward.diff_dst_desc())}});
    steps->add(backward, arguments);
  }
  if (written) steps->reorder(given[op.written], *written);
  return steps;
}

std::unique_ptr<Primitive> product(const Layout& c, const Layout& a, const Layout& b,
                                   sdk::ScratchPlan& scratch) {
  const auto description = describe<dnnl::matmul>(std::tuple(), strided(a), strided(b), strided(c));
  if (!std::string_view(description.impl_info_str()).starts_with("brg")) return nullptr;
  auto steps = std::make_unique<Sequence>(scratch);
  steps->add(description, {{DNNL_ARG_SRC, steps->operand(0, strided(a))},
                           {DNNL_ARG_WEIGHTS, steps->operand(1, strided(b))},
                           {DNNL_ARG_DST, steps->operand(2, strided(c))}});
  return steps;
}

void multiply(Matrix<float> c, Matrix<const float> a, Matrix<const float> b, std::int64_t m,
              std::int64_t n, std::int64_t k, float alpha, float beta) {
  const bool a_by_rows = a.column_stride == 1 && a.row_stride >= k;
  const bool b_by_rows = b.column_stride == 1 && b.row_stride >= n;
  dnnl::error::wrap_c_api(
      dnnl_sgemm(a_by_rows ? 'N' : 'T', b_by_rows ? 'N' : 'T', m, n, k, alpha, a.data,
                 a_by_rows ? a.row_stride : a.column_stride, b.data,
                 b_by_rows ? b.row_stride : b.column_stride, beta, c.data, c.row_stride),
      "oneDNN could not multiply the matrices");
}

}  // namespace backplane::cpu::onednn
