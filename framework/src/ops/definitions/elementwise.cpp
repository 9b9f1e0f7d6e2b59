/// Ops whose inputs broadcast to the output. A backend gets them in the output's shape.
#include "ops/definitions/families.hpp"

namespace backplane::detail {

void add_elementwise_ops(Family& all) {
  const auto add = [&](std::string_view name, std::string_view doc, std::string_view output,
                       std::initializer_list<std::string_view> inputs) -> OpDefinition& {
    all.push_back({{.name = name, .doc = doc, .dtypes = floats, .outputs = {tensor(output)}},
                   {.check = [](Checker& call) { call.broadcast_inputs_to_output(); }}});
    for (const std::string_view input : inputs)
      all.back().inputs.push_back(tensor(input, Parameter::may_alias));
    return all.back();
  };
  add("add", "out = a + b.", "out", {"a", "b"});
  add("sub", "out = a - b.", "out", {"a", "b"});
  add("mul", "out = a * b.", "out", {"a", "b"});
  add("div", "out = a / b.", "out", {"a", "b"});
  add("min", "The smaller of a and b.", "out", {"a", "b"});
  add("max", "The larger of a and b.", "out", {"a", "b"});
  add("axpby", "out = alpha * x + beta * y.", "out", {"x", "y"}).scalars = {real("alpha", 1),
                                                                            real("beta", 1)};
  add("relu_backward", "dx = 0 where y <= 0, else dy.", "dx", {"dy", "y"});
  add("neg", "out = -x.", "out", {"x"});
  add("abs", "The magnitude of x.", "out", {"x"});
  add("exp", "out = exp(x).", "out", {"x"});
  add("log", "out = log(x).", "out", {"x"});
  add("sqrt", "out = sqrt(x).", "out", {"x"});
  add("tanh", "out = tanh(x).", "out", {"x"});
  add("sigmoid", "out = 1 / (1 + exp(-x)).", "out", {"x"});
  add("relu", "out = max(x, 0).", "out", {"x"});
  add("gelu", "The Gaussian error linear unit, with erf, or if approximate with tanh.", "out",
      {"x"})
      .attributes = {attribute("approximate", Type::flag, 0)};
}

}  // namespace backplane::detail
