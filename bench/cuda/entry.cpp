// What compare.py calls: bf16 attention on packed head-major tensors.
#include <cstdint>
#include <cstdio>

#include "cuda/calls.hpp"

// Mirrored in compare.py.
struct BenchCall {
  void *q, *k, *v, *out;
  const bool* mask;           // [q_len, kv_len], or null for a causal window
  const std::int32_t* pages;  // [batch, kv_len / page_size], or null for a linear cache
  std::int64_t batch, q_heads, kv_heads, dim, q_len, kv_len, window, page_size, visit_hidden;
};

namespace {

device::Arguments arguments_of(const BenchCall& c) {
  const auto tensor = [&](void* data, std::int64_t heads, std::int64_t tokens) {
    return fovea::view(data, fovea::DType::bf16, fovea::Layout::BHSD,
                       {c.batch, heads, tokens, c.dim});
  };
  fovea::Options options;
  options.kv_len = c.kv_len;
  if (c.mask != nullptr) {
    options.dense_mask = fovea::view<fovea::BHSD>(c.mask, {1, 1, c.q_len, c.kv_len});
  } else {
    options.mask = fovea::Mask::sliding_window(c.window);
  }
  device::Cache cache{tensor(c.k, c.kv_heads, c.kv_len), tensor(c.v, c.kv_heads, c.kv_len)};
  if (c.pages != nullptr) {
    const std::int64_t width = c.kv_len / c.page_size;
    const auto pool = [&](void* data) {
      return fovea::view(data, fovea::DType::bf16, fovea::Layout::BHSD,
                         {c.batch * width, c.kv_heads, c.page_size, c.dim});
    };
    cache = {pool(c.k), pool(c.v), fovea::Addressing::paged({c.pages, c.batch * width}, width)};
  }
  return {tensor(c.q, c.q_heads, c.q_len),   cache,
          tensor(c.out, c.q_heads, c.q_len), options,
          device::Kernel::automatic,         c.visit_hidden != 0};
}

}  // namespace

extern "C" std::size_t bench_workspace_size(const BenchCall* call) {
  return device::workspace_size(arguments_of(*call));
}

extern "C" bool bench_attention(const BenchCall* call, void* workspace, std::size_t size,
                                void* stream) {
  const fovea::Status status = device::attention(arguments_of(*call), {workspace, size}, stream);
  if (!status.ok()) static_cast<void>(std::fprintf(stderr, "%s\n", status.message()));
  return status.ok();
}
