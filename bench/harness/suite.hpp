// Times many functions in one interleaved run of Google Benchmark, and keeps the best of each.
#pragma once

#include <functional>
#include <string>

#include "fovea/run/executors.hpp"

namespace bench {

// Parses the flags, ours and Google Benchmark's, runs `program`, and saves its results.
int run_program(int argc, char** argv, const char* purpose, const std::function<void()>& program);

// Whether the command line has this flag.
bool given(const char* flag);

// Prints a dot, at most once a second.
void show_progress();

[[noreturn]] void fail(const std::string& message);

#ifdef _OPENMP
using Executor = fovea::OpenMP;
#else
using Executor = fovea::Serial;
#endif

// With --threads workers.
Executor executor();

// What --rounds says.
int rounds();

class Timing {
 public:
  Timing(const std::string& name, const std::function<void()>& work);

  // Of one call, in the best round. NaN if --benchmark_filter left it out.
  double seconds() const;

 private:
  std::string name_;
};

// Runs every Timing, showing progress.
void run_timings();

}  // namespace bench
