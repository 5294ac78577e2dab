#include "harness/suite.hpp"

#include <benchmark/benchmark.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <thread>
#include <vector>

#include "harness/results.hpp"

DEFINE_int32(threads, static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 4U)),
             "Worker threads");
DEFINE_int32(
    rounds, 5,
    "Times that each case is measured, in a random order. In a table, the best one counts");

namespace bench {
namespace {

std::map<std::string, double> best_seconds;

class Progress : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      double& best = best_seconds[run.run_name.function_name];
      best = std::fmin(best, run.real_accumulated_time / static_cast<double>(run.iterations));
    }
  }
};

}  // namespace

void show_progress() {
  using Clock = std::chrono::steady_clock;
  static Clock::time_point shown = Clock::now();
  if (Clock::now() - shown < std::chrono::seconds(1)) return;
  shown = Clock::now();
  std::cerr << '.';
}

int run_program(int argc, char** argv, const char* purpose, const std::function<void()>& program) {
  gflags::SetUsageMessage(purpose);
  // A default that the user's own flags, which come later, can override.
  std::string interleave = "--benchmark_enable_random_interleaving=true";
  static std::vector<char*> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, interleave.data());
  int count = static_cast<int>(arguments.size());
  char** rest = arguments.data();
  benchmark::Initialize(&count, rest,
                        [] { gflags::ShowUsageWithFlagsRestrict("bench", "bench/"); });
  gflags::ParseCommandLineFlags(&count, &rest, true);
  if (count > 1) fail(std::string("unexpected argument '") + rest[1] + "'; see --help");
  if (FLAGS_threads < 1 || FLAGS_rounds < 1) fail("--threads and --rounds must be 1 or more");
  check_results_file();
  program();
  save_results();
  return 0;
}

bool given(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

void fail(const std::string& message) {
  std::cerr << "\nerror: " << message << '\n';
  std::exit(1);  // NOLINT(concurrency-mt-unsafe)
}

Executor executor() {
#ifdef _OPENMP
  return Executor{FLAGS_threads};
#else
  return {};
#endif
}

int rounds() { return FLAGS_rounds; }

Timing::Timing(const std::string& name, const std::function<void()>& work) : name_(name) {
  if (!best_seconds.emplace(name, std::nan("")).second) return;
  const auto timed = [work](benchmark::State& state) {
    while (state.KeepRunning()) work();
    show_progress();
  };
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns it.
  benchmark::RegisterBenchmark(name.c_str(), timed)
      ->UseRealTime()
      ->MinTime(0.025)
      ->Repetitions(FLAGS_rounds)
      ->Unit(benchmark::kMillisecond);
}

double Timing::seconds() const { return best_seconds.at(name_); }

void run_timings() {
  std::cerr << "\ntiming " << best_seconds.size() << " cases, " << FLAGS_rounds << " rounds each ";
  Progress progress;
  benchmark::RunSpecifiedBenchmarks(&progress);
  std::cerr << '\n';
}

}  // namespace bench
