#include "fovea/eigen.hpp"
#include "harness/kernels.hpp"

namespace bench {

using fovea::detail::BackendOf;

Kernel gemm_kernel() { return {"Gemm", BackendOf<fovea::kernel::Gemm>::get<void, void>()}; }
Kernel gqa_kernel() { return {"Gqa", BackendOf<fovea::kernel::Gqa>::get<void, void>()}; }

double plain_eigen_gemm() {
  constexpr int size = 2048;
  static const Eigen::MatrixXf a = Eigen::MatrixXf::Random(size, size);
  static const Eigen::MatrixXf b = Eigen::MatrixXf::Random(size, size);
  static Eigen::MatrixXf c(size, size);
  // A share of the columns for each thread: Eigen's own threading is slower, and would flatter us.
  Eigen::setNbThreads(1);
  executor().run([workers = executor().workers()](int worker) {
    const int first = size * worker / workers;
    const int count = size * (worker + 1) / workers - first;
    c.middleCols(first, count).noalias() = a * b.middleCols(first, count);
  });
  return 2.0 * size * size * size;
}

}  // namespace bench
