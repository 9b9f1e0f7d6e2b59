#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/portable/program.hpp>

namespace backplane::sdk::portable::detail {

/// One thread for each element.
class MapKernel final : public Kernel {
 public:
  MapKernel(Compiler& compiler, const primitives::MapCall& call)
      : program_(compiler, call, 0),
        walk_(call.shape, in_memory_order(first_axes(call.shape.size()), call.outputs[0].strides),
              program_.walked()),
        walk_words_(walk_words(walk_)),
        launcher_(compiler, Source::map, program_.variant(),
                  {program_.memory_count(), program_.next_word() + 1 + walk_words_.size(),
                   program_.uses_f64()},
                  [&] { return body(call); }) {}

  std::uint64_t scratch_bytes() const override { return launcher_.spill_bytes(); }

  void launch(bp_queue queue, const bp_launch& launch) override {
    Arguments arguments = program_.arguments(queue, launch);
    arguments.add({walk_.count});
    arguments.add(walk_words_);
    launcher_(queue, walk_.count, std::move(arguments), launch.scratch);
  }

 private:
  std::string body(const primitives::MapCall& call) const {
    const std::size_t base = program_.next_word();
    std::string text = "if (thread >= W(" + std::to_string(base) + ")) return;\n" +
                       offsets_at("at", "thread", base + 1, walk_.strides.size()) +
                       program_.source("at{k}");
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      text += filled("AT({T}, m{i})[at{i}] = result{i};\n",
                     {{"T", type_of(call.outputs[i].dtype)}, {"i", std::to_string(i)}});
    }
    return text;
  }

  ProgramPart program_;
  Walk walk_;
  std::vector<std::int64_t> walk_words_;
  Launcher launcher_;
};

}  // namespace backplane::sdk::portable::detail
