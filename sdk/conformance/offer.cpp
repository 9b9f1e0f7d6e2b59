#include "offer.hpp"

#include <deque>

namespace backplane::conformance {
namespace {

void* allocation_full_of(Port& port, const Layout& layout, double value) {
  const Array values = array_of(layout.dtype, layout.shape, {value});
  Bytes bytes(layout.extent());
  for (std::size_t i = 0; i < values.size(); ++i)
    store(&bytes[i * size_of(layout.dtype)], values, i);
  return port.allocation_of(bytes);
}

}  // namespace

Offer::Offer(std::string_view op) : name(op) {
  const Sample sample(op, DType::f32);
  outputs = {sample.output};
  inputs.assign(sample.inputs.begin(), sample.inputs.end());
  for (const auto& [attribute, values] : sample.attributes)
    attributes.push_back({attribute, values});
  for (const ops::detail::Parameter& scalar : ops::detail::definition(op).scalars) {
    if (scalar.is(ops::detail::Parameter::supplied)) {
      scalars.push_back({BP_SCALAR_U64, {.u64 = 0}});
    } else if (!scalar.is(ops::detail::Parameter::repeated)) {
      const bool is_zero = scalar.name == "beta" || scalar.name == "low";
      scalars.push_back({BP_SCALAR_F64, {.f64 = is_zero ? 0.0 : 1.0}});
    }
  }
}

void as_raw_op(const Port& port, const Offer& offer, const std::function<void(const bp_op&)>& use) {
  const auto alignment =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(port.info.alignment(), 256));
  std::deque<Growable<bp_operand>> operands;
  const auto list = [&](const std::vector<std::optional<Layout>>& layouts) {
    std::vector<const bp_operand*> pointers(layouts.size());
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      if (!layouts[i]) continue;
      const Layout& layout = *layouts[i];
      const auto code = static_cast<unsigned>(layout.dtype);
      const bp_dtype own{static_cast<std::uint8_t>(code >> 8), static_cast<std::uint8_t>(code), 1};
      const bp_operand operand{0,
                               offer.dtype.value_or(own),
                               static_cast<std::int32_t>(layout.rank()),
                               layout.shape.data(),
                               layout.strides.data(),
                               alignment,
                               -1,
                               0};
      pointers[i] = &operands.emplace_back(operand, port.is_longer).known;
    }
    return pointers;
  };
  const std::vector<const bp_operand*> outputs = list(offer.outputs);
  const std::vector<const bp_operand*> inputs = list(offer.inputs);

  std::deque<Growable<bp_attribute>> attributes;
  std::vector<const bp_attribute*> attribute_list;
  for (const auto& [name, values] : offer.attributes) {
    const bp_attribute attribute{0, name.c_str(), values.data(), values.size()};
    attribute_list.push_back(&attributes.emplace_back(attribute, port.is_longer).known);
  }
  const Growable<bp_op> op(
      {0, offer.name.c_str(), outputs.data(), outputs.size(), inputs.data(), inputs.size(),
       attribute_list.data(), attribute_list.size(), offer.scalars.size(), 0},
      port.is_longer);
  use(op.known);
}

Prepared prepare(Port& port, const Offer& offer) {
  port.needs(port.table.prepare, "ops");
  Prepared made;
  as_raw_op(port, offer, [&](const bp_op& op) {
    made.reply = port.call(port.table.prepare, &op, &made.kernel, &made.scratch_bytes);
  });
  if (made.reply.code == BP_OK)
    port.on_close([&port, kernel = made.kernel] { port.table.release(port.context, kernel); });
  return made;
}

std::vector<Offer> accepted_offers(Port& port, std::vector<std::string_view> names) {
  if (names.empty()) {
    for (const ops::detail::Definition* op : ops::detail::definitions()) {
      if (op->name != "map" && op->name != "reduce") names.push_back(op->name);
    }
  }
  std::vector<Offer> offers;
  std::string declined;
  for (const std::string_view name : names) {
    Offer offer(name);
    const Reply reply = prepare(port, offer).reply;
    if (reply.code != BP_UNSUPPORTED) {
      reply.expect(BP_OK, "prepare of " + offer.name + " for dense f32");
      offers.push_back(std::move(offer));
    } else if (declined.empty()) {
      declined = offer.name + ": " + reply.message;
    }
  }
  if (offers.empty())
    skip("the backend declines each op that the case could use, such as " + declined);
  return offers;
}

Launched launch(Port& port, const Offer& offer, double value, int index) {
  const Prepared prepared = prepare(port, offer);
  prepared.reply.expect(BP_OK, "prepare of " + offer.name + " for dense f32");
  Launched launched;
  launched.output = allocation_full_of(port, *offer.outputs[0], -1);
  launched.scratch_bytes = prepared.scratch_bytes;
  if (prepared.scratch_bytes > 0)
    launched.scratch = port.allocation_of(pattern(prepared.scratch_bytes + scratch_guard));
  const bp_address output{launched.output, 0};
  std::vector<bp_address> inputs;
  inputs.reserve(offer.inputs.size());
  for (const auto& input : offer.inputs)
    inputs.push_back(
        {allocation_full_of(port, *input, is_floating(input->dtype) ? value : index), 0});
  const Growable<bp_launch> arguments(
      {0, &output, inputs.data(), offer.scalars.data(), {launched.scratch, 0}}, port.is_longer);
  launched.reply = port.call(port.table.launch, port.queue, prepared.kernel, &arguments.known);
  return launched;
}

}  // namespace backplane::conformance
