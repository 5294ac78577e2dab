#include "fovea/fovea.hpp"
#include "harness/kernels.hpp"

namespace bench {

using fovea::detail::BackendOf;

Kernel auto_kernel() { return {"Auto", BackendOf<fovea::kernel::Auto>::get<void, void>()}; }
Kernel flash_kernel() { return {"Flash", BackendOf<fovea::kernel::Flash>::get<void, void>()}; }
Kernel decode_kernel() { return {"Decode", BackendOf<fovea::kernel::Decode>::get<void, void>()}; }

const char* native_isa() { return fovea::isa_name(); }

fovea::Status append_both(const Cache& cache, const fovea::AnyView& k, const fovea::AnyView& v,
                          std::int64_t position) {
  return fovea::append(cache, k, v, position);
}

fovea::Status append_one(const Scaled& target, const fovea::AnyView& source) {
  return fovea::append(target, source, 0);
}

}  // namespace bench
