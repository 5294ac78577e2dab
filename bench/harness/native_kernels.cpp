#include "fovea/core/compiler.hpp"
#include "fovea/fovea.hpp"
#include "harness/kernels.hpp"

namespace bench {

using fovea::detail::BackendOf;

Kernel auto_kernel() { return {"Auto", BackendOf<fovea::kernel::Auto>::get()}; }
Kernel flash_kernel() { return {"Flash", BackendOf<fovea::kernel::Flash>::get()}; }
Kernel decode_kernel() { return {"Decode", BackendOf<fovea::kernel::Decode>::get()}; }

const char* native_isa() { return fovea::isa_name(); }

fovea::Status append_both(const Cache& cache, const fovea::AnyView& k, const fovea::AnyView& v,
                          std::int64_t position) {
  return fovea::append(cache, k, v, position);
}

fovea::Status append_one(const Scaled& target, const fovea::AnyView& source,
                         std::int64_t position) {
  return fovea::append(target, source, position);
}

void append_with(bool checks, const Cache& cache, const fovea::AnyView& k, const fovea::AnyView& v,
                 const fovea::Destination& where) {
  namespace detail = fovea::detail;
  if (checks) return require(fovea::append(cache, k, v, where));
  for (const auto& [from, to] : {std::pair{&k, &cache.k}, {&v, &cache.v}}) {
    detail::kernels().writer.write({"",
                                    detail::lower_operand(*from),
                                    detail::lower_operand(*to),
                                    detail::contents_of(cache.addressing),
                                    detail::contents_of(where),
                                    {}});
  }
}

fovea::Status select_top(const fovea::AnyView& q, const fovea::AnyView& weights,
                         const fovea::AnyView& keys, const fovea::AnyView& selection,
                         fovea::Precision precision) {
  fovea::IndexerOptions options;
  options.kv_len = fovea::detail::lower(keys).extent.token;
  options.precision = precision;
  return fovea::select_keys(q, weights, keys, selection, options, executor());
}

}  // namespace bench
