#include "fovea/core/compiler.hpp"
#include "fovea/eigen.hpp"
#include "harness/kernels.hpp"

namespace bench {

using fovea::detail::BackendOf;

Kernel gemm_kernel() { return {"Gemm", BackendOf<fovea::kernel::Gemm>::get()}; }
Kernel gqa_kernel() { return {"Gqa", BackendOf<fovea::kernel::Gqa>::get()}; }

double plain_eigen_gemm() {
  constexpr int size = 2048;
  static const Eigen::MatrixXf a = Eigen::MatrixXf::Random(size, size);
  static const Eigen::MatrixXf b = Eigen::MatrixXf::Random(size, size);
  static Eigen::MatrixXf c(size, size);
  Eigen::setNbThreads(executor().workers());
  c.noalias() = a * b;
  return 2.0 * size * size * size;
}

}  // namespace bench
