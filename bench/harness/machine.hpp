// The machine's limits, measured in the same run as the cases that are compared with them.
#pragma once

#include <string>
#include <vector>

#include "harness/suite.hpp"

namespace bench {

class Machine {
 public:
  Machine();  // before run_timings

  double flops_per_second() const;
  double bytes_per_second() const;

  // floor / seconds, where the floor is the longer of the arithmetic at peak and the reads at
  // full bandwidth. No honest time is below its floor, so above 1.05 this says "FAILED".
  std::string share(double flops, double bytes, double seconds) const;

  void print() const;

 private:
  Timing peak_;
  std::vector<Timing> reads_;
};

}  // namespace bench
