// The border between the library that is preloaded and the one that it loads to serve attention.
#pragma once

#include <ggml-backend.h>

#include <cstdio>

namespace fovea::detail::llama {

using Compute = decltype(&ggml_backend_sched_graph_compute_async);

inline void say_not_serving(const char* reason) {
  static_cast<void>(std::fprintf(stderr, "Fovea: not serving attention: %s\n", reason));
}

}  // namespace fovea::detail::llama

// Runs `stock` on the graph, with Fovea in the place of its attention. With `watched`, a callback
// may read any node.
extern "C" __attribute__((visibility("default"))) ggml_status fovea_llama_compute(
    fovea::detail::llama::Compute stock, ggml_backend_sched_t scheduler, ggml_cgraph* graph,
    bool watched);
