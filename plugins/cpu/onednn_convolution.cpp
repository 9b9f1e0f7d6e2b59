#include <atomic>
#include <map>

#include "convolution_cut.hpp"
#include "onednn_bugs.hpp"
#include "onednn_call.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu::onednn {
namespace {

using Format = dnnl::memory::format_tag;
using Part = sdk::Convolution::Part;
using Piece = ConvolutionCut::Piece;
using Slice = ConvolutionCut::Slice;

/// oneDNN's kernels keep sizes and offsets in an `int`.
bool fits_in_int(const sdk::Convolution& op, const Piece& piece) {
  constexpr double most_floats = 1 << 28;
  const auto floats = [&](Part part, std::int64_t rows, std::int64_t margin) {
    const Dims& shape = op.operands[part].shape;
    return static_cast<double>(piece.images.count * shape[1]) * static_cast<double>(rows) *
           static_cast<double>(shape[3] + margin);
  };
  const sdk::Window& window = op.window;
  return floats(Part::x,
                piece.x_rows.count + 2 * window.padding[0] + window.stride[0] + window.dilation[0],
                2 * window.padding[1] + window.stride[1] + window.dilation[1]) < most_floats &&
         floats(Part::y, piece.y_rows.count, 0) < most_floats &&
         static_cast<double>(op.operands[Part::w].count()) < most_floats;
}

/// oneDNN adds every term to one f32 total, which loses digits and at last stops growing.
bool has_short_sums(const sdk::Convolution& op, const Piece& piece) {
  const Dims& w = op.operands[Part::w].shape;
  const std::int64_t terms =
      op.written == Part::w
          ? piece.images.count * piece.y_rows.count * op.operands[Part::y].shape[3]
          : (op.written == Part::y ? w[1] : w[0] / op.window.groups) * w[2] * w[3];
  return terms <= 1 << 16;
}

/// Below AVX-512, kernels for images in blocks of channels gain more than the two reorders cost.
bool suits_blocks(const sdk::Convolution& op) {
  const Dims& w = op.operands[Part::w].shape;
  return simd().lanes <= 8 && op.window.groups == 1 && w[0] >= 64 && w[1] >= 64 && w[2] * w[3] > 1;
}

float* floats(std::byte* data) { return reinterpret_cast<float*>(data); }

/// One primitive for each shape of piece and slice. Threads run them on their shares.
class Convolution final : public Primitive {
 public:
  Convolution(const sdk::Convolution& op, const Layout& weights, int threads, bool saves_scratch)
      : op_(op), weights_(weights), cut_(op, threads, suits_blocks(op), saves_scratch) {}

  /// False if a piece has no good kernel.
  bool build(sdk::ScratchPlan& scratch) {
    forms_.resize(cut_.slices.size());
    for (std::size_t slice = 0; slice < cut_.slices.size(); ++slice) {
      for (const auto& run : cut_.runs) {
        std::vector<Task>& tasks = shares_.emplace_back();
        for (const Piece& piece : run) {
          const Kernel* kernel = kernel_for(cut_.slices[slice], piece);
          if (kernel == nullptr) return false;
          tasks.push_back({&piece, kernel, op_.written == Part::w ? 0 : form_for(slice, *kernel)});
          share_bytes_ = std::max(share_bytes_, kernel->steps.scratch_bytes());
        }
      }
    }
    is_packed_ = op_.operands[Part::w].is_constant && needs_ == Needs::own_code;
    share_bytes_ = (share_bytes_ + 255) / 256 * 256;
    // A weight gradient has a partial sum for each run but the first, and one for each later piece.
    const auto runs = std::ssize(cut_.runs);
    const bool has_later_pieces = std::any_of(cut_.runs.begin(), cut_.runs.end(),
                                              [](const auto& run) { return run.size() > 1; });
    weights_offset_ = scratch.reserve(
        op_.written == Part::w ? (has_later_pieces ? 2 * runs - 1 : runs - 1) * gradient_bytes()
        : is_packed_           ? 0
                               : forms_plan_.size());
    shares_offset_ = scratch.reserve(shares_.size() * share_bytes_);
    return true;
  }

  std::string implementation() const override { return implementation_; }
  std::uint64_t packed_bytes() const override { return is_packed_ ? forms_plan_.size() : 0; }
  std::string packed_format() const override {
    std::string name = "filters";
    for (std::size_t i = 0; i < forms_.size(); ++i) {
      const Slice& slice = cut_.slices[i];
      name += to_string(Dims{weights_start(slice), slice.x.count, slice.y.count, slice.groups});
      for (const Form& form : forms_[i]) {
        name.append(" at ").append(std::to_string(form.offset));
        for (const std::int64_t number : blocking_of(form.description))
          name.append(" ").append(std::to_string(number));
      }
    }
    return name;
  }
  void pack(std::byte* packed, std::byte* weights) const override {
    for_each_share(std::ssize(forms_), [&](std::int64_t slice) {
      for (const Form& form : forms_[slice]) {
        std::vector<std::byte> scratch(form.reorder.scratch_bytes());
        form.reorder.run(Needs::own_code,
                         {packed + form.offset, weights + weights_start(cut_.slices[slice])},
                         scratch.data());
      }
    });
  }

  bool run(const Pointers& operands, std::byte* scratch) const override {
    Pointers prepared = operands;
    if (op_.written != Part::w && !is_packed_)
      pack(prepared[Part::w] = scratch + weights_offset_, operands[Part::w]);
    std::atomic<bool> has_run{true};
    for_each_share(std::ssize(shares_), [&](std::int64_t share) {
      if (!run_share(share, prepared, scratch)) has_run = false;
    });
    if (op_.written == Part::w) add_up_runs(operands, scratch);
    return has_run;
  }

 private:
  /// What runs one piece of one slice. It takes weights in their `Form`, but writes them as given.
  struct Kernel {
    Sequence steps;
    Description weights;
  };
  /// A slice's weights in the layout that a kernel chose.
  struct Form {
    Description description;
    Sequence reorder;  ///< From operand 1 to operand 0.
    std::uint64_t offset;
  };
  struct Task {
    const Piece* piece;
    const Kernel* kernel;
    std::uint64_t form_offset;
  };

  // ---- Building ----

  Description given_weights(const Slice& slice) const {
    Sizes shape{slice.y.count / slice.groups, slice.x.count / slice.groups, weights_.shape[2],
                weights_.shape[3]};
    Sizes strides = sizes(weights_.strides);
    if (slice.groups > 1) {
      strides.insert(strides.begin(), shape[0] * strides[0]);
      shape.insert(shape.begin(), slice.groups);
    }
    return {shape, f32, strides};
  }

  /// In bytes.
  std::int64_t weights_start(const Slice& slice) const {
    const std::int64_t channel = op_.window.groups > 1 ? 0 : slice.x.first;
    return (slice.y.first * weights_.strides[0] + channel * weights_.strides[1]) * sizeof(float);
  }

  std::uint64_t form_for(std::size_t slice, const Kernel& kernel) {
    for (const Form& form : forms_[slice]) {
      if (form.description == kernel.weights) return form.offset;
    }
    Form& form = forms_[slice].emplace_back(
        Form{kernel.weights, {}, forms_plan_.reserve(kernel.weights.get_size())});
    form.reorder.reorder({kernel.weights, 0}, {given_weights(cut_.slices[slice]), 1});
    return form.offset;
  }

  const Kernel* kernel_for(const Slice& slice, const Piece& piece) {
    const auto [entry, is_new] =
        kernels_.try_emplace({slice.x.count, slice.y.count, piece.images.count, piece.x_rows.count,
                              piece.y_rows.count, piece.padding_above, piece.padding_below});
    const bool is_good = !is_new || (fits_in_int(op_, piece) && has_short_sums(op_, piece) &&
                                     make(entry->second, slice, piece));
    return is_good ? &entry->second : nullptr;
  }

  bool make(Kernel& kernel, const Slice& slice, const Piece& piece) {
    const Sizes x{piece.images.count, slice.x.count, piece.x_rows.count,
                  op_.operands[Part::x].shape[3]};
    const Sizes y{piece.images.count, slice.y.count, piece.y_rows.count,
                  op_.operands[Part::y].shape[3]};
    const auto given_image = [&](Part part, const Sizes& shape) {
      const std::int64_t channels = op_.operands[part].shape[1];
      return Description(shape, f32,
                         Sizes{shape[2] * shape[3] * channels, 1, shape[3] * channels, channels});
    };
    const std::array given{given_image(Part::x, x), given_weights(slice), given_image(Part::y, y)};
    const Format images = suits_blocks(op_) ? Format::any : Format::nhwc;
    const Description source(x, f32, images);
    const Description result(y, f32, images);
    // For a fixed layout of the weights oneDNN may pick a reference kernel.
    const Description any(dims_of(given[Part::w]), f32, Format::any);
    const Description bias = op_.has_bias ? Description({y[1]}, f32, Format::a) : Description();
    const sdk::Window& window = op_.window;
    const Sizes stride{window.stride[0], window.stride[1]};
    const Sizes gaps{window.dilation[0] - 1, window.dilation[1] - 1};
    const Sizes before{piece.padding_above, window.padding[1]};
    const Sizes after{piece.padding_below, window.padding[1]};

    const auto add = [&](const auto& primitive, std::array<int, 4> ids) {
      if (!primitive) return false;
      const auto chosen = [&](Part part) {
        return primitive.query_md(dnnl::query::exec_arg_md, ids[part]);
      };
      return add_steps(kernel, primitive, ids, given,
                       {chosen(Part::x), chosen(Part::w), chosen(Part::y), bias});
    };
    const auto direct = dnnl::algorithm::convolution_direct;
    const auto forward = describe<dnnl::convolution_forward>(
        std::tuple(),
        op_.written == Part::y ? dnnl::prop_kind::forward_inference
                               : dnnl::prop_kind::forward_training,
        direct, source, any, bias, result, stride, gaps, before, after);
    if (op_.written == Part::y || !forward)
      return add(forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_BIAS});
    if (op_.written == Part::x) {
      return add(describe<dnnl::convolution_backward_data>(std::tuple(forward), direct, source, any,
                                                           result, stride, gaps, before, after),
                 {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST});
    }
    return add(
        describe<dnnl::convolution_backward_weights>(std::tuple(forward), direct, source, any, bias,
                                                     result, stride, gaps, before, after),
        {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_BIAS});
  }

  /// The primitive, between reorders from the `given` layouts to the `chosen` ones and back.
  bool add_steps(Kernel& kernel, const dnnl::primitive_desc_base& primitive,
                 const std::array<int, 4>& ids, const std::array<Description, 3>& given,
                 const std::array<Description, 4>& chosen) {
    implementation_ = primitive.impl_info_str();
    if (implementation_.starts_with("ref") || meets_known_bug(op_, implementation_)) return false;
    if (implementation_.find("gemm:") != std::string::npos) needs_ = Needs::static_objects;
    kernel.weights = chosen[Part::w];
    Sequence::Arguments arguments;
    for (const Part part : {Part::x, Part::w, Part::y}) {
      const bool as_given =
          (part == Part::w && op_.written != Part::w) || chosen[part] == given[part];
      arguments.emplace_back(ids[part], as_given ? Sequence::Memory{chosen[part], part}
                                                 : kernel.steps.temporary(chosen[part]));
      if (!as_given && part != op_.written)
        kernel.steps.reorder(arguments[part].second, {given[part], part});
    }
    if (op_.has_bias) arguments.push_back({ids[Part::bias], {chosen[Part::bias], Part::bias}});
    kernel.steps.add(primitive, arguments);
    if (const auto& written = arguments[op_.written].second; written.operand != op_.written)
      kernel.steps.reorder({given[op_.written], op_.written}, written);
    return true;
  }

  static Sizes dims_of(const Description& description) {
#if DNNL_VERSION_MAJOR >= 3
    return description.get_dims();
#else
    return description.dims();
#endif
  }

  /// The numbers that tell one blocked layout of some sizes from another.
  static Sizes blocking_of(const Description& description) {
#if DNNL_VERSION_MAJOR >= 3
    const std::array lists{description.get_padded_dims(), description.get_strides(),
                           description.get_inner_blks(), description.get_inner_idxs()};
#else
    const dnnl_memory_desc_t& raw = description.data;
    const dnnl_blocking_desc_t& blocking = raw.format_desc.blocking;
    const std::array lists{Sizes(raw.padded_dims, raw.padded_dims + raw.ndims),
                           Sizes(blocking.strides, blocking.strides + raw.ndims),
                           Sizes(blocking.inner_blks, blocking.inner_blks + blocking.inner_nblks),
                           Sizes(blocking.inner_idxs, blocking.inner_idxs + blocking.inner_nblks)};
#endif
    Sizes numbers;
    for (const Sizes& list : lists) numbers.insert(numbers.end(), list.begin(), list.end());
    return numbers;
  }

  // ---- Running ----

  /// A whole weight gradient, and the bias's after it.
  std::uint64_t gradient_bytes() const {
    return (weights_.extent() + weights_.shape[0] * sizeof(float) + 255) / 256 * 256;
  }
  /// The operands, with partial sum `index` in place of the gradients. Number 0 is the result.
  Pointers with_partial(Pointers operands, std::int64_t index, std::byte* scratch) const {
    if (index > 0) {
      operands[Part::w] = scratch + weights_offset_ + (index - 1) * gradient_bytes();
      operands[Part::bias] = operands[Part::w] + weights_.extent();
    }
    return operands;
  }
  void add_gradients(const Pointers& to, const Pointers& more,
                     ConvolutionCut::Range filters) const {
    for (const Part part : {Part::w, Part::bias}) {
      if (part == Part::bias && !op_.has_bias) continue;
      const std::int64_t each = part == Part::w ? weights_.count() / weights_.shape[0] : 1;
      float* sums = floats(to[part]) + filters.first * each;
      simd().f32.map(Function::add, sums, sums, floats(more[part]) + filters.first * each,
                     filters.count * each, 0, 0);
    }
  }
  void add_up_runs(const Pointers& operands, std::byte* scratch) const {
    const auto runs = std::ssize(cut_.runs);
    parallel_for(
        static_cast<int>(shares_.size()), weights_.shape[0],
        (runs - 1) * weights_.count() / weights_.shape[0],
        [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t run = 1; run < runs; ++run)
            add_gradients(operands, with_partial(operands, run, scratch), {begin, end - begin});
        });
  }

  bool run_share(std::int64_t share, const Pointers& operands, std::byte* scratch) const {
    const auto runs = std::ssize(cut_.runs);
    const Slice& slice = cut_.slices[share / runs];
    const bool sums = op_.written == Part::w;
    const Pointers total = sums ? with_partial(operands, share % runs, scratch) : operands;
    for (const Task& task : shares_[share]) {
      const bool adds = sums && &task != shares_[share].data();
      const Pointers whole = adds ? with_partial(operands, runs + share % runs, scratch) : total;
      const auto image = [&](Part part, std::int64_t row, std::int64_t channel) {
        const Dims& shape = op_.operands[part].shape;
        const std::int64_t pixel = (task.piece->images.first * shape[2] + row) * shape[3];
        return whole[part] + (pixel * shape[1] + channel) * sizeof(float);
      };
      const Pointers piece{
          image(Part::x, task.piece->x_rows.first, slice.x.first),
          whole[Part::w] + (sums ? weights_start(slice) : task.form_offset),
          image(Part::y, task.piece->y_rows.first, slice.y.first),
          op_.has_bias ? whole[Part::bias] + slice.y.first * sizeof(float) : nullptr};
      if (!task.kernel->steps.run(needs_, piece, scratch + shares_offset_ + share * share_bytes_))
        return false;
      if (adds) add_gradients(total, whole, slice.y);
    }
    return true;
  }

  sdk::Convolution op_;
  Layout weights_;
  ConvolutionCut cut_;
  std::map<std::array<std::int64_t, 7>, Kernel> kernels_;  ///< By the sizes of piece and slice.
  std::vector<std::vector<Form>> forms_;                   ///< For each slice; nearly always one.
  sdk::ScratchPlan forms_plan_;
  std::vector<std::vector<Task>> shares_;  ///< For each slice, each run.
  std::string implementation_;
  Needs needs_ = Needs::own_code;
  bool is_packed_ = false;
  std::uint64_t weights_offset_ = 0, shares_offset_ = 0, share_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Primitive> convolution(const sdk::Convolution& op, const Layout& weights,
                                       int threads, bool saves_scratch, sdk::ScratchPlan& scratch) {
  auto made = std::make_unique<Convolution>(op, weights, threads, saves_scratch);
  bool is_built = false;
  try {
    call_to_create([&] { is_built = made->build(scratch); });
  } catch (const dnnl::error&) {
    return nullptr;  // It described a kernel that it then could not generate.
  }
  return is_built ? std::move(made) : nullptr;
}

}  // namespace backplane::cpu::onednn
