// At the C boundary: ops as a later version of the framework may offer them.
#include <backplane/program.h>

#include "offer.hpp"

namespace backplane::conformance {
namespace {

void expect_declined(Port& port, const Offer& offer, const std::string& how) {
  prepare(port, offer).reply.expect(BP_UNSUPPORTED, "prepare of " + offer.name + " " + how);
}

void declines_unknown_op(Port& port) {
  for (const char* name : {"add", "relu", "fill"}) {
    Offer offer(name);
    const std::string like = "with the operands of " + offer.name;
    offer.name += "_of_a_later_version";
    expect_declined(port, offer, like);
  }
}

void declines_unknown_attribute(Port& port) {
  for (Offer& offer : accepted_offers(port)) {
    offer.attributes.push_back({"of_a_later_version", {1}});
    expect_declined(port, offer, "with the attribute of_a_later_version = 1");
  }
}

void declines_unknown_activation(Port& port) {
  for (Offer& offer : accepted_offers(port, {"matmul", "conv2d"})) {
    offer.attributes.push_back({"activation", {99}});
    expect_declined(port, offer, "with the attribute activation = 99");
  }
}

void declines_unknown_instruction(Port& port) {
  Offer offer("map");
  const auto f32 = static_cast<std::int64_t>(DType::f32);
  offer.attributes = {{"program",
                       {BP_OPCODE_INPUT, f32, 0, 0, BP_OPCODE_NEGATIVE, f32, 0, 1, 0,
                        BP_OPCODE_OUTPUT, f32, 0, 1, 1}}};
  if (const Reply reply = prepare(port, offer).reply; reply.code == BP_UNSUPPORTED)
    skip("the backend declines map: " + reply.message);
  offer.attributes[0].values[4] = 9999;
  expect_declined(port, offer, "with the opcode 9999");
}

void declines_extra_operand(Port& port) {
  for (const Offer& offer : accepted_offers(port)) {
    for (const bool is_input : {true, false}) {
      Offer longer = offer;
      auto& operands = is_input ? longer.inputs : longer.outputs;
      const ops::detail::Definition& op = ops::detail::definition(offer.name);
      const std::size_t known = is_input ? op.inputs.size() : op.outputs.size();
      operands.resize(known);
      operands.push_back(offer.outputs[0]);
      expect_declined(port, longer,
                      std::string("with an unknown ") + (is_input ? "input " : "output ") +
                          std::to_string(known));
    }
  }
}

void declines_extra_scalar(Port& port) {
  for (Offer& offer : accepted_offers(port)) {
    offer.scalars.push_back({BP_SCALAR_F64, {.f64 = 1}});
    expect_declined(port, offer,
                    "with " + std::to_string(offer.scalars.size()) + " scalars, one too many");
  }
}

void declines_unknown_dtype(Port& port) {
  for (Offer& offer : accepted_offers(port)) {
    for (const bp_dtype dtype :
         {bp_dtype{99, 32, 1}, bp_dtype{BP_FLOAT, 24, 1}, bp_dtype{BP_FLOAT, 32, 4}}) {
      offer.dtype = dtype;
      expect_declined(port, offer,
                      "for the dtype with code " + std::to_string(dtype.code) + ", " +
                          std::to_string(dtype.bits) + " bits and " + std::to_string(dtype.lanes) +
                          " lanes");
    }
  }
}

void takes_longer_structs(Port& port) {
  const std::vector<Offer> offers = accepted_offers(port);
  Port later(port.table, port.option, true);
  // What each gives when its inputs are full of 3.
  const std::pair<std::string_view, double> results[] = {
      {"fill", 1}, {"copy", 3}, {"add", 6},     {"mul", 9},
      {"relu", 3}, {"sum", 24}, {"matmul", 72}, {"max_pool2d", 3}};
  for (const Offer& offer : offers) {
    const std::string call = offer.name + " in structs that are longer than this version's";
    prepare(later, offer).reply.expect(BP_OK, "prepare of " + call);
    for (const auto& [name, expected] : results) {
      if (name != offer.name) continue;
      const Launched launched = launch(later, offer, 3);
      launched.reply.expect(BP_OK, "launch of " + call);
      const Bytes bytes = later.download({launched.output, 0}, offer.outputs[0]->extent());
      for (std::size_t at = 0; at < bytes.size(); at += sizeof(float)) {
        const double got = load_float(&bytes[at], DType::f32);
        require(got == expected,
                call + ", on inputs full of 3: element " + std::to_string(at / sizeof(float)) +
                    " is " + std::to_string(got) + ", expected " + std::to_string(expected));
      }
    }
  }
}

void stays_inside_its_scratch(Port& port) {
  bool has_scratch = false;
  for (const Offer& offer : accepted_offers(port)) {
    if (prepare(port, offer).scratch_bytes == 0) continue;
    has_scratch = true;
    const Launched launched = launch(port, offer, 3);
    launched.reply.expect(BP_OK, "launch of " + offer.name);
    const Bytes before = pattern(launched.scratch_bytes + scratch_guard);
    expect_bytes(offer.name + ", past the " + std::to_string(launched.scratch_bytes) +
                     " bytes of scratch that it asked for",
                 port.download({launched.scratch, launched.scratch_bytes}, scratch_guard),
                 Bytes(before.end() - scratch_guard, before.end()));
  }
  if (!has_scratch) skip("no op asks for scratch on small operands");
}

}  // namespace

void add_abi_op_cases(std::vector<Case>& list) {
  add_case(list, "Prepare.DeclinesUnknownOp", declines_unknown_op);
  add_case(list, "Prepare.DeclinesUnknownAttribute", declines_unknown_attribute);
  add_case(list, "Prepare.DeclinesUnknownActivation", declines_unknown_activation);
  add_case(list, "Prepare.DeclinesUnknownInstruction", declines_unknown_instruction);
  add_case(list, "Prepare.DeclinesExtraOperand", declines_extra_operand);
  add_case(list, "Prepare.DeclinesExtraScalar", declines_extra_scalar);
  add_case(list, "Prepare.DeclinesUnknownDtype", declines_unknown_dtype);
  add_case(list, "Launch.TakesLongerStructs", takes_longer_structs);
  add_case(list, "Launch.DoesNotOverrunItsScratch", stays_inside_its_scratch);
}

}  // namespace backplane::conformance
