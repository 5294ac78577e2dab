#include "harness/machine.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>

#include "fovea/isa/native.hpp"
#include "fovea/isa/vectors.hpp"
#include "harness/kernels.hpp"
#include "harness/pool.hpp"
#include "harness/results.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

using Isa = fovea::detail::NativeIsa;
template <int N>
using Vectors = fovea::detail::Vectors<Isa, N>;

// Enough independent sums to cover the FMA latency on every pipe. Arm cores have up to four pipes.
#if defined(__aarch64__)
constexpr int chains = 24;
#else
constexpr int chains = 12;
#endif
constexpr int64_t peak_steps = 1 << 21;

template <int N>
void keep(const Vectors<N>& sums) {
  FOVEA_UNROLL
  for (int i = 0; i < N; ++i)
    benchmark::DoNotOptimize(fovea::detail::lanes_of<Isa>(Isa::opaque(sums[i])).at[0]);
}

void run_fmas() {
  auto sums = Vectors<chains>::filled(1);
  const Isa::Vec factor = Isa::opaque(Isa::splat(0.5F));
  const Isa::Vec term = Isa::opaque(Isa::splat(1));
  for (int64_t step = 0; step < peak_steps; ++step) {
    FOVEA_UNROLL
    for (int i = 0; i < chains; ++i) {
      // Each FMA overwrites the operand that the instruction set lets it, so no copy is timed.
      sums[i] = Isa::opaque(chains == 12 ? Isa::fma(sums[i], factor, term)
                                         : Isa::fma(factor, term, sums[i]));
    }
  }
  keep(sums);
}

// Reads `bytes` as several streams at once, prefetching `ahead` bytes in each unless that is 0.
void read_memory(const char* data, int64_t bytes, int streams, int ahead) {
  constexpr int per_line = 16 / Isa::lanes;
  auto sums = Vectors<per_line>::filled(0);
  const int64_t length = bytes / streams;
  for (int64_t i = 0; i < length; i += 64) {
    // Staggered, so that the streams do not all fall into one set of the cache.
    for (int s = 0; s < streams; ++s) {
      const char* line = data + s * (length + 320) + i;
      if (ahead != 0) __builtin_prefetch(line + ahead);
      FOVEA_UNROLL
      for (int v = 0; v < per_line; ++v) {
        sums[v] =
            Isa::max(sums[v], Isa::load(reinterpret_cast<const float*>(line) + v * Isa::lanes));
      }
    }
  }
  keep(sums);
}

// A virtual machine's name for a CPU may not tell its generation, so the numbers go with it.
// Linux on Arm has no name at all, only numbers for each kind of core.
std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  std::map<std::string, int> cores;
  std::string family, model, implementer;
  for (std::string line; std::getline(info, line);) {
    const std::string value = line.substr(std::min(line.find(':'), line.size() - 1) + 1);
    if (line.rfind("cpu family", 0) == 0) family = value;
    if (line.rfind("model\t", 0) == 0) model = value;
    if (line.rfind("model name", 0) == 0 && !family.empty())
      return format("%s (family%s, model%s)", value.c_str() + 1, family.c_str(), model.c_str());
    if (line.rfind("CPU implementer", 0) == 0) implementer = value;
    if (line.rfind("CPU part", 0) == 0)
      ++cores[format(" of implementer%s, part%s", implementer.c_str(), value.c_str())];
  }
  std::string name;
  for (const auto& [kind, count] : cores)
    name += (name.empty() ? "" : " and ") + std::to_string(count) + kind;
  return name.empty() ? "This CPU" : name;
}

}  // namespace

Machine::Machine() : peak_("machine/fma", [] { executor().run([](int) { run_fmas(); }); }) {
  constexpr int64_t size = rotation_bytes + (1 << 20);
  pool_of(fovea::DType::f32, size);
  for (const int streams : {1, 4, 8, 16}) {
    for (const int ahead : {0, 512, 2048, 8192}) {
      reads_.emplace_back(format("machine/read/streams:%d/prefetch:%d", streams, ahead), [=] {
        const char* data = pool_of(fovea::DType::f32, size);
        const int64_t part = rotation_bytes / executor().workers() / 4096 * 4096;
        executor().run(
            [&](int worker) { read_memory(data + worker * part, part, streams, ahead); });
      });
    }
  }
}

double Machine::flops_per_second() const {
  return 2.0 * Isa::lanes * chains * peak_steps * executor().workers() / peak_.seconds();
}

double Machine::bytes_per_second() const {
  double seconds = std::nan("");
  for (const Timing& read : reads_) seconds = std::fmin(seconds, read.seconds());
  return rotation_bytes / seconds;
}

double Machine::floor(double flops, double bytes) const {
  return std::max(flops / flops_per_second(), bytes / bytes_per_second());
}

void Machine::print() const {
  const std::string text =
      "Fovea " FOVEA_BENCH_BUILD ", on " + cpu_name() +
      format("\n%s, %d threads: FMA peak %.0f GFLOP/s, memory reads %.1f GB/s", native_isa(),
             executor().workers(), flops_per_second() / 1e9, bytes_per_second() / 1e9);
  record_text("machine", text);
  std::printf("\n%s\n", text.c_str());
}

std::string share_of_limit(double floor, double seconds) {
  const double value = floor / seconds;
  if (std::isnan(value)) return "-";
  return value > 1.05 ? "FAILED" : format("%.2f", value);
}

}  // namespace bench
