// One call of attention between two marks, for model_arm.py to follow under an emulator.
// usage: traced_call UNIT FORMAT exact|fast QUERIES KEYS
#ifndef FOVEA_DISPATCH
#define FOVEA_DISPATCH
#endif

#include <cstdlib>
#include <cstring>
#include <fovea/fovea.hpp>

extern "C" __attribute__((noinline)) void mark() { asm volatile(""); }

namespace {

// Llama 3.1 8B's group of heads. Zeros take the same branches as other values.
constexpr int heads = 4, dim = 128, most = 1024;
float q[most * dim], out[most * dim], k[most * dim], v[most * dim];

}  // namespace

int main(int argc, char** argv) {
  using namespace fovea;
  if (argc != 6 || !cap_isa(argv[1]).ok() || std::strcmp(isa_name(), argv[1]) != 0) return 2;
  DType type{};
  detail::for_each_format([&](auto format) {
    if (std::strcmp(format.name, argv[2]) == 0) type = format.dtype;
  });
  const long queries = std::strtol(argv[4], nullptr, 10);
  const long keys = std::strtol(argv[5], nullptr, 10);
  const KVCacheView cache{view(k, type, Layout::BHSD, {1, 1, keys, dim}),
                          view(v, type, Layout::BHSD, {1, 1, keys, dim})};
  Options options;
  options.kv_len = keys;
  options.precision = std::strcmp(argv[3], "fast") == 0 ? Precision::fast : Precision::exact;
  mark();
  const Status status = attention(view<BSHD>(q, {1, queries, heads, dim}), cache,
                                  view<BSHD>(out, {1, queries, heads, dim}), options);
  mark();
  return status.ok() ? 0 : 1;
}
