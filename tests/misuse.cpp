// Each macro turns on one misuse, which must not compile.
#include "fovea/fovea.hpp"

fovea::Status misuse(float* data) {
  const auto x = fovea::view<fovea::BSHD>(data, {1, 1, 1, 1});
  const fovea::KVCacheView cache{x, x};
#if defined(OPENMP_IS_OFF)
  return fovea::attention(x, cache, x, {}, fovea::OpenMP{2});
#elif defined(GEMM_WITHOUT_EIGEN)
  return fovea::attention<fovea::kernel::Gemm>(x, cache, x, {});
#elif defined(FOREIGN_ELEMENT_TYPE)
  const double wide = 0;
  return fovea::attention(fovea::view<fovea::BSHD>(&wide, {1, 1, 1, 1}), cache, x, {});
#else
  return fovea::attention(x, cache, x, {});
#endif
}
