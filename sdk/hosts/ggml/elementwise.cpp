#include "translator.hpp"

namespace backplane::ggml {
namespace {

bool all_are_floats(Node node) {
  return has_floats(node) && has_floats(node->src[0]) &&
         (node->src[1] == nullptr || has_floats(node->src[1]));
}

bool floats_of_one_type(Node node) {
  return all_are_floats(node) && node->type == node->src[0]->type;
}

Translation unary(void (*op)(ops::Target, const Tensor&, const Tensor&)) {
  return {floats_of_one_type,
          [op](Translator& to, Node node) { op(to.stream, view(node), view(node->src[0])); }};
}

/// The program's inputs after the first are the op's real parameters.
Translation mapped(const Program& program, std::size_t parameters = 0) {
  return {all_are_floats, [=](Translator& to, Node node) {
            const Tensor x = view(node->src[0]);
            std::vector<ops::Input> inputs{x};
            for (std::size_t i = 0; i < parameters; ++i)
              inputs.emplace_back(parameter<float>(node, i));
            ops::map(to.stream, {view(node)}, inputs, program);
          }};
}

/// The named op serves operands of one dtype, since a backend may have a kernel for it.
Translation binary(void (*op)(ops::Target, const Tensor&, const Tensor&, const Tensor&),
                   Value (*function)(const Value&, const Value&)) {
  return {all_are_floats, [op, program = Program(function)](Translator& to, Node node) {
            Tensor out = view(node), a = view(node->src[0]), b = view(node->src[1]);
            tile(b, {&out, &a});
            if (a.dtype() == out.dtype() && b.dtype() == out.dtype())
              return op(to.stream, out, a, b);
            ops::map(to.stream, {out}, {a, b}, program);
          }};
}

/// activation(gate) * up. Without a second operand, the two are the halves of each row.
Translation gated(Value (*activation)(const Value&)) {
  const Program program([&](const Value& gate, const Value& up) { return activation(gate) * up; });
  return {all_are_floats, [program](Translator& to, Node node) {
            Tensor gate = view(node->src[0]), up = view(node->src[1]);
            if (!up) {
              up = gate.slice(3, node->ne[0], 2 * node->ne[0]);
              gate = gate.slice(3, 0, node->ne[0]);
              if (parameter<std::int32_t>(node, 1) != 0) std::swap(gate, up);
            }
            ops::map(to.stream, {view(node)}, {gate, up}, program);
          }};
}

Value relu(const Value& x) { return math::maximum(x, 0); }
Value silu(const Value& x) { return x * math::sigmoid(x); }
Value gelu_erf(const Value& x) { return x * math::erfc(x * -0.7071067811865476) / 2; }
Value gelu_tanh(const Value& x) {
  return x * math::sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x));
}

}  // namespace

void add_elementwise(Translations& all) {
  const Program scale(
      [](const Value& x, const Value& by, const Value& shift) { return x * by + shift; });
  all.insert({{"ADD", binary(ops::add, math::add)},
              {"SUB", binary(ops::sub, math::subtract)},
              {"MUL", binary(ops::mul, math::multiply)},
              {"DIV", binary(ops::div, math::divide)},
              {"NEG", unary(ops::neg)},
              {"ABS", unary(ops::abs)},
              {"EXP", unary(ops::exp)},
              {"LOG", unary(ops::log)},
              {"SQRT", unary(ops::sqrt)},
              {"TANH", unary(ops::tanh)},
              {"SIGMOID", unary(ops::sigmoid)},
              {"RELU", unary(ops::relu)},
              {"SQR", mapped(Program(math::square))},
              {"SILU", mapped(Program(silu))},
              {"GELU", mapped(Program(gelu_tanh))},
              {"GELU_ERF", mapped(Program(gelu_erf))},
              {"SCALE", mapped(scale, 2)},
              {"CLAMP", mapped(Program(math::clip), 2)},
              {"SWIGLU", gated(silu)},
              {"REGLU", gated(relu)},
              {"GEGLU", gated(gelu_tanh)},
              {"GEGLU_ERF", gated(gelu_erf)}});
}

}  // namespace backplane::ggml
