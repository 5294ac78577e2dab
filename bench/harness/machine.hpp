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

  // The least time: the longer of the arithmetic at peak and the reads at full bandwidth.
  double floor(double flops, double bytes) const;

  void print() const;

 private:
  Timing peak_;
  std::vector<Timing> reads_;
};

// floor / seconds. No honest time is below its floor, so above 1.05 this says "FAILED".
std::string share_of_limit(double floor, double seconds);

}  // namespace bench
