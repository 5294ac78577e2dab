// Finds the attention in an allocated graph: flash nodes, and chains of product, softmax, product.
#pragma once

#include <ggml-backend.h>

#include <string>
#include <vector>

#include "../attend.hpp"

namespace fovea::detail::llama {

struct Attention {
  ggml_tensor* result;
  Arguments arguments;
  std::vector<ggml_tensor*> scores;  // an unfused chain, from its softmax back to its first product
  std::string refusal;               // why it must be left to ggml, or empty

  // The node in whose place it is all computed. A chain's products may have gone to BLAS.
  ggml_tensor* place() const { return scores.empty() ? result : scores.front(); }
};

// With `watched`, a callback may read any node.
std::vector<Attention> find_attention(ggml_backend_sched_t scheduler, ggml_cgraph* graph,
                                      bool watched, Precision precision);

// Whether the ggml that is loaded has the numbers and the layouts of the headers.
bool ggml_matches_headers();

}  // namespace fovea::detail::llama
