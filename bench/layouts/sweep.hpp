// A decode step's time at several context lengths, for the picture. Saved with the verdict.
#pragma once

#include "layouts/verdict.hpp"

namespace bench {

class Sweep {
 public:
  explicit Sweep(const Verdict& verdict);  // before run_timings

  // Adds the verdict and the sweep to results().
  void record(const Machine& machine) const;

 private:
  struct Call {
    double layers;
    Case description;
    Timing timing;
  };
  using Step = std::vector<Call>;  // a call for each kind of layer

  const Verdict& verdict_;
  std::vector<int64_t> lengths_;
  std::vector<std::vector<std::vector<Step>>> steps_;  // by format, pair and length
};

}  // namespace bench
