/// The standard ops, whose options become keywords, and ops by name.
#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

using On = std::variant<const Stream*, ops::Query*>;
using Optional = const View*;
using Pair = std::variant<std::int64_t, std::pair<std::int64_t, std::int64_t>>;
using Name = std::optional<std::string_view>;

/// The arguments are converted first, while the GIL is held.
template <class... Parameters>
void run(void (*op)(ops::Target, Parameters...), const On& on,
         std::type_identity_t<Parameters>... arguments) {
  const ops::Target target = std::visit([](auto* given) { return ops::Target(*given); }, on);
  unlocked([&] { op(target, arguments...); });
}

Tensor input(Optional view) { return view != nullptr ? view->tensor : Tensor(); }
Tensor output(Optional view) { return view != nullptr ? view->to_write() : Tensor(); }

ops::Size2d to_size(const Pair& pair) {
  if (const auto* both = std::get_if<std::int64_t>(&pair)) return *both;
  return {std::get<1>(pair).first, std::get<1>(pair).second};
}

Activation to_activation(const Name& name) {
  constexpr std::array<std::string_view, 6> names{"none",    "relu", "tanh",
                                                  "sigmoid", "gelu", "gelu_tanh"};
  return static_cast<Activation>(position_of(name.value_or("none"), names, "activation"));
}

void bind_data(nb::module_& m) {
  m.def(
      "fill",
      [](On on, const View& out, Number value) {
        run(ops::fill, on, out.to_write(), value.scalar);
      },
      "stream"_a, "out"_a, "value"_a, "Sets every element.");
  m.def(
      "gather_rows",
      [](On on, const View& out, const View& x, const View& indices) {
        run(ops::gather_rows, on, out.to_write(), x.tensor, indices.tensor);
      },
      "stream"_a, "out"_a, "x"_a, "indices"_a, "out[i] = x[indices[i]].");
  m.def(
      "random_uniform",
      [](On on, const View& out, double low, double high) {
        run(ops::random_uniform, on, out.to_write(), {low, high});
      },
      "stream"_a, "out"_a, nb::kw_only(), "low"_a = 0.0, "high"_a = 1.0, "Draws from [low, high).");
  m.def(
      "random_normal",
      [](On on, const View& out, double mean, double stddev) {
        run(ops::random_normal, on, out.to_write(), {mean, stddev});
      },
      "stream"_a, "out"_a, nb::kw_only(), "mean"_a = 0.0, "stddev"_a = 1.0);
}

void bind_elementwise(nb::module_& m) {
  using Unary = void (*)(ops::Target, const Tensor&, const Tensor&);
  const auto unary = [&](const char* name, Unary op, const char* doc) {
    m.def(
        name,
        [op](On on, const View& out, const View& x) { run(op, on, out.to_write(), x.tensor); },
        "stream"_a, "out"_a, "x"_a, doc);
  };
  unary("copy", ops::copy, "Copies with broadcasting, and casts.");
  unary("neg", ops::neg, "out = -x.");
  unary("abs", ops::abs, "out = |x|.");
  unary("exp", ops::exp, "out = exp(x).");
  unary("log", ops::log, "out = log(x).");
  unary("sqrt", ops::sqrt, "out = sqrt(x).");
  unary("tanh", ops::tanh, "out = tanh(x).");
  unary("sigmoid", ops::sigmoid, "out = 1 / (1 + exp(-x)).");
  unary("relu", ops::relu, "out = max(x, 0).");

  using Binary = void (*)(ops::Target, const Tensor&, const Tensor&, const Tensor&);
  const auto binary = [](Binary op) {
    return [op](On on, const View& out, const View& a, const View& b) {
      run(op, on, out.to_write(), a.tensor, b.tensor);
    };
  };
  const std::pair<const char*, Binary> plain[] = {{"add", ops::add}, {"sub", ops::sub},
                                                  {"mul", ops::mul}, {"div", ops::div},
                                                  {"min", ops::min}, {"max", ops::max}};
  for (const auto& [name, op] : plain)
    m.def(name, binary(op), "stream"_a, "out"_a, "a"_a, "b"_a, "Element-wise, with broadcasting.");
  m.def("relu_backward", binary(ops::relu_backward), "stream"_a, "dx"_a, "dy"_a, "y"_a,
        "dx = 0 where y <= 0, else dy.");
  m.def(
      "axpby",
      [](On on, const View& out, const View& x, const View& y, double alpha, double beta) {
        run(ops::axpby, on, out.to_write(), x.tensor, y.tensor, {alpha, beta});
      },
      "stream"_a, "out"_a, "x"_a, "y"_a, nb::kw_only(), "alpha"_a = 1.0, "beta"_a = 1.0,
      "out = alpha * x + beta * y.");
  m.def(
      "gelu",
      [](On on, const View& out, const View& x, bool approximate) {
        run(ops::gelu, on, out.to_write(), x.tensor, {approximate});
      },
      "stream"_a, "out"_a, "x"_a, nb::kw_only(), "approximate"_a = false);
}

void bind_reductions(nb::module_& m) {
  using Reduce = void (*)(ops::Target, const Tensor&, const Tensor&, const ops::ReduceOptions&);
  const std::pair<const char*, Reduce> all[] = {{"sum", ops::sum},
                                                {"mean", ops::mean},
                                                {"max", ops::max},
                                                {"min", ops::min},
                                                {"argmax", ops::argmax}};
  for (const auto& entry : all) {
    m.def(
        entry.first,
        [op = entry.second](On on, const View& out, const View& x, const Numbers& axes) {
          run(op, on, out.to_write(), x.tensor, {to_dims(axes)});
        },
        "stream"_a, "out"_a, "x"_a, nb::kw_only(), "axes"_a = nb::tuple(),
        "Reduces `axes`, or all. The output drops them, or keeps them with size 1.");
  }
}

void bind_layers(nb::module_& m) {
  m.def(
      "matmul",
      [](On on, const View& out, const View& a, const View& b, double alpha, double beta,
         Optional bias, const Name& activation) {
        run(ops::matmul, on, out.to_write(), a.tensor, b.tensor,
            {alpha, beta, input(bias), to_activation(activation)});
      },
      "stream"_a, "out"_a, "a"_a, "b"_a, nb::kw_only(), "alpha"_a = 1.0, "beta"_a = 0.0,
      "bias"_a = nb::none(), "activation"_a = nb::none(),
      "out = activation(alpha * a @ b + beta * out + bias).");
  for (const auto& entry :
       {std::pair{"softmax", &ops::softmax}, std::pair{"log_softmax", &ops::log_softmax}}) {
    m.def(
        entry.first,
        [op = entry.second](On on, const View& out, const View& x, int axis) {
          run(op, on, out.to_write(), x.tensor, {axis});
        },
        "stream"_a, "out"_a, "x"_a, nb::kw_only(), "axis"_a = -1);
  }
  m.def(
      "layer_norm",
      [](On on, const View& out, const View& x, Optional weight, Optional bias, double epsilon) {
        run(ops::layer_norm, on, out.to_write(), x.tensor, {input(weight), input(bias), epsilon});
      },
      "stream"_a, "out"_a, "x"_a, nb::kw_only(), "weight"_a = nb::none(), "bias"_a = nb::none(),
      "epsilon"_a = ops::LayerNormOptions().epsilon, "Normalises along the last axis.");
  m.def(
      "softmax_cross_entropy",
      [](On on, const View& loss, Optional dlogits, const View& logits, const View& labels,
         std::optional<double> scale) {
        run(ops::softmax_cross_entropy, on, loss.to_write(), output(dlogits), logits.tensor,
            labels.tensor, {scale});
      },
      "stream"_a, "loss"_a, "dlogits"_a.none(), "logits"_a, "labels"_a, nb::kw_only(),
      "gradient_scale"_a = nb::none(),
      "Writes each row's loss, and the gradient, which by default is that of their mean.");
}

void bind_convolutions(nb::module_& m) {
  const auto define = [&](const char* name, auto function, auto operands, auto... more) {
    std::apply(
        [&](auto... names) {
          m.def(name, function, "stream"_a, names..., nb::kw_only(), "stride"_a = 1,
                "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1, more...);
        },
        operands);
  };
  define(
      "conv2d",
      [](On on, const View& out, const View& x, const View& w, Pair stride, Pair padding,
         Pair dilation, std::int64_t groups, Optional bias, const Name& activation) {
        run(ops::conv2d, on, out.to_write(), x.tensor, w.tensor,
            {to_size(stride), to_size(padding), to_size(dilation), groups, input(bias),
             to_activation(activation)});
      },
      std::tuple("out"_a, "x"_a, "w"_a), "bias"_a = nb::none(), "activation"_a = nb::none());
  define(
      "conv2d_backward_input",
      [](On on, const View& dx, const View& dy, const View& w, Pair stride, Pair padding,
         Pair dilation, std::int64_t groups) {
        run(ops::conv2d_backward_input, on, dx.to_write(), dy.tensor, w.tensor,
            {to_size(stride), to_size(padding), to_size(dilation), groups});
      },
      std::tuple("dx"_a, "dy"_a, "w"_a));
  define(
      "conv2d_backward_weight",
      [](On on, const View& dw, Optional dbias, const View& dy, const View& x, Pair stride,
         Pair padding, Pair dilation, std::int64_t groups) {
        run(ops::conv2d_backward_weight, on, dw.to_write(), output(dbias), dy.tensor, x.tensor,
            {to_size(stride), to_size(padding), to_size(dilation), groups});
      },
      std::tuple("dw"_a, "dbias"_a.none(), "dy"_a, "x"_a));
}

template <class... Inputs, class Op, class... Names>
void bind_pool(nb::module_& m, const char* name, Op op, Names... operands) {
  m.def(
      name,
      [op](On on, const View& out, const Inputs&... inputs, Pair window, std::optional<Pair> stride,
           Pair padding) {
        run(op, on, out.to_write(), inputs.tensor...,
            {to_size(window), to_size(stride.value_or(window)), to_size(padding)});
      },
      "stream"_a, operands..., nb::kw_only(), "window"_a = 2, "stride"_a = nb::none(),
      "padding"_a = 0, "The stride is the window, unless it is given.");
}

void call_by_name(On on, std::string_view name, const std::vector<View>& outputs,
                  const std::vector<View>& inputs, const std::vector<Number>& scalars,
                  const std::optional<std::map<std::string, Numbers>>& attributes) {
  std::vector<Tensor> written(outputs.size()), read(inputs.size());
  std::transform(outputs.begin(), outputs.end(), written.begin(), std::mem_fn(&View::to_write));
  std::transform(inputs.begin(), inputs.end(), read.begin(), std::mem_fn(&View::tensor));
  ops::CallOptions options;
  for (const Number& number : scalars) options.scalars.push_back(number.scalar);
  if (attributes) {
    for (const auto& [key, values] : *attributes) options.attributes[key] = to_list(values);
  }
  run(ops::call, on, name, written, read, options);
}

const char* route_of(const ops::Query& query) {
  switch (query.route) {
    case ops::Route::native: return "native";
    case ops::Route::dense_copies: return "dense_copies";
    case ops::Route::cpu_fallback: return "cpu_fallback";
    case ops::Route::refused: break;
  }
  return "refused";
}

}  // namespace

void bind_ops(nb::module_& module) {
  nb::class_<ops::Query>(module, "Query", "In place of the stream, it asks how an op would run.")
      .def(nb::init<Device>(), "device"_a)
      .def_prop_ro("route", route_of, "native, dense_copies, cpu_fallback or refused.")
      .def_prop_ro("reason", text_of(&ops::Query::reason), "Why the backend declined, if it did.");
  bind_data(module);
  bind_elementwise(module);
  bind_reductions(module);
  bind_layers(module);
  bind_convolutions(module);
  bind_pool<View>(module, "max_pool2d", ops::max_pool2d, "out"_a, "x"_a);
  bind_pool<View>(module, "avg_pool2d", ops::avg_pool2d, "out"_a, "x"_a);
  bind_pool<View, View>(module, "max_pool2d_backward", ops::max_pool2d_backward, "dx"_a, "dy"_a,
                        "x"_a);
  bind_pool<View>(module, "avg_pool2d_backward", ops::avg_pool2d_backward, "dx"_a, "dy"_a);
  module.def("call", call_by_name, "stream"_a, "name"_a, "outputs"_a, "inputs"_a, nb::kw_only(),
             "scalars"_a = nb::tuple(), "attributes"_a = nb::none(),
             "Runs a vendor's op, such as \"acme.fft\".");
}

}  // namespace backplane::python
