#include "fovea/eigen.hpp"
#include "support/engines.hpp"

namespace support {

std::vector<Engine> eigen_engines() {
  using fovea::detail::BackendOf;
  const char* isa = fovea::detail::NativeIsa::name;
  return {{"Gemm", isa, BackendOf<fovea::kernel::Gemm>::get<void, void>()},
          {"Gqa", isa, BackendOf<fovea::kernel::Gqa>::get<void, void>()}};
}

}  // namespace support
