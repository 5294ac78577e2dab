// The module's executor: OpenMP, made safe across fork() and where threads run out.
//
// A child inherits libgomp's record of a team but not its threads, and would wait for them for
// ever. PyTorch shares that team, so it may exist before Fovea is called, or even loaded.
#pragma once

#include <functional>
#include <optional>

#include "fovea/run/executors.hpp"
#include "fovea/tensor/view.hpp"

namespace fovea::python {

// Call once, when the module is loaded.
void watch_forks();

// Whether waking a team would take longer than this attention.
inline bool is_tiny(const AnyView& q, std::int64_t keys) {
  auto multiplies = static_cast<double>(keys);
  for (int axis = 0; axis < 4; ++axis) multiplies *= static_cast<double>(q.extents()[axis]);
  return multiplies < 1 << 16;
}

#ifdef _OPENMP

class Threads {
 public:
  explicit Threads(std::optional<int> count)
      : team_(startable(count ? OpenMP(*count) : OpenMP())) {}

  int workers() const { return team_.workers(); }

  template <class Work>
  void run(const Work& work) const {
    if (team_may_be_dead()) {
      run_on_new_threads(std::cref(work));
    } else {
      team_.run(work);
    }
  }

 private:
  static OpenMP startable(const OpenMP& wanted);
  static bool team_may_be_dead();
  void run_on_new_threads(const std::function<void(int)>& work) const;

  OpenMP team_;
};

#else

struct Threads : Serial {
  explicit Threads(std::optional<int> /*count*/) {}
};

#endif

}  // namespace fovea::python
