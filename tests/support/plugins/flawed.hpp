/// A plugin that wraps the CPU's and adds queues, whose work runs only when something asks for it.
/// It is right in every way but the one that its option `fault` names.
#pragma once

#include <backplane/abi.h>

#include <functional>
#include <string_view>

namespace flawed {

bool has(std::string_view fault);
const bp_backend& cpu();
/// Writes the message, and returns `code`.
bp_code report(bp_error* error, bp_code code, std::string_view message);

using Work = std::function<bp_code(bp_error*)>;
bp_code defer(bp_queue queue, Work work);

/// Notes the work, if this thread is capturing.
bool is_captured(const Work& work);
const void* standard_extension(std::string_view name);

void add_queues(bp_backend& table);
void add_ops(bp_backend& table);

}  // namespace flawed
