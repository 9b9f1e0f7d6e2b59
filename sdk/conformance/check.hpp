/// How a case is listed, and how it fails or skips.
#pragma once

#include <backplane/error.hpp>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "conformance.hpp"

namespace backplane::conformance {

/// Ends the case as failed. Like `skip`, it is for the thread that runs the case.
[[noreturn]] void fail(const std::string& message);
/// Ends the case as not applying to this device.
[[noreturn]] void skip(const std::string& reason);
/// Fails with `message` unless `holds`.
void require(bool holds, const std::string& message);
/// Such as "BP_UNSUPPORTED".
std::string code_name(bp_code code);
/// Fails unless `action` throws an `Error` with `code`. Returns the error's text.
std::string require_error(ErrorCode code, const std::string& what,
                          const std::function<void()>& action);

class Bench;
class Port;

/// Lists a case that runs on a bench of its own.
void add_case(std::vector<Case>& list, const std::string& name, void (*body)(Bench&));
/// Lists one such case for each dtype, named like "Group.Behaviour_f16".
void add_case(std::vector<Case>& list, const std::string& name, std::span<const DType> dtypes,
              void (*body)(Bench&, DType));
/// Lists a case that opens the device itself.
void add_case(std::vector<Case>& list, const std::string& name, void (*body)(const Opener&));
/// Lists a case that calls the plugin's table, on a context of its own.
void add_case(std::vector<Case>& list, const std::string& name, void (*body)(Port&));

void add_abi_device_cases(std::vector<Case>& list);
void add_abi_memory_cases(std::vector<Case>& list);
void add_abi_queue_cases(std::vector<Case>& list);
void add_abi_op_cases(std::vector<Case>& list);
void add_memory_cases(std::vector<Case>& list);
void add_stream_cases(std::vector<Case>& list);
void add_single_op_cases(std::vector<Case>& list);
void add_data_cases(std::vector<Case>& list);
void add_elementwise_cases(std::vector<Case>& list);
void add_reduction_cases(std::vector<Case>& list);
void add_matmul_cases(std::vector<Case>& list);
void add_image_cases(std::vector<Case>& list);
void add_function_cases(std::vector<Case>& list);
void add_map_cases(std::vector<Case>& list);
void add_primitive_cases(std::vector<Case>& list);
void add_integer_cases(std::vector<Case>& list);
void add_attention_cases(std::vector<Case>& list);
void add_quantized_cases(std::vector<Case>& list);
void add_graph_cases(std::vector<Case>& list);
void add_host_code_cases(std::vector<Case>& list);

}  // namespace backplane::conformance
