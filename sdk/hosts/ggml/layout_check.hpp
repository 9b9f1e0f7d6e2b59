#pragma once

namespace backplane::ggml {

/// Throws `unsupported`, with both versions named, unless the ggml of this process lays its structs
/// out as the headers of this build do. ggml's own API number does not always change with them.
void check_ggml_layout();

}  // namespace backplane::ggml
