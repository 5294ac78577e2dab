#include "harness/many_cores.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "harness/kernels.hpp"
#include "harness/pool.hpp"
#include "harness/suite.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

using fovea::DType;
using fovea::Layout;

constexpr int many = 64;

struct Server {
  const char* name;
  int64_t q_heads, kv_heads, key_dim, value_dim, q_len;
  std::vector<int64_t> kv_lens;
  Layout layout = Layout::BHSD;
};

// One call on some workers, with the best time so far of each worker in each phase.
class Simulation {
 public:
  Simulation(const Server& s, int workers)
      : runs_(static_cast<std::size_t>(workers), std::nan("")), merges_(runs_) {
    const auto batch = static_cast<int64_t>(s.kv_lens.size());
    const int64_t longest = *std::max_element(s.kv_lens.begin(), s.kv_lens.end());
    // Sequences of different lengths lie in pages, so that none is padded to the longest.
    const int64_t page = *std::min_element(s.kv_lens.begin(), s.kv_lens.end());
    int64_t pages = 0;
    for (const int64_t length : s.kv_lens) {
      for (int64_t key = 0; key < longest; key += page)
        table_.push_back(key < length ? pages++ : 0);
    }
    const auto extents = [&](int64_t dim) {
      return reference::in_layout(s.layout, pages, s.kv_heads, page, dim);
    };
    const int64_t bytes = 2 * pages * s.kv_heads * page * s.key_dim;
    char* const data = pool_of(DType::f16, 2 * bytes);
    const fovea::AnyView k = fovea::view(data, DType::f16, s.layout, extents(s.key_dim));
    // A narrower V is the first features of K, as in latent attention.
    const fovea::AnyView v = fovea::view(s.value_dim < s.key_dim ? data : data + bytes, DType::f16,
                                         s.layout, extents(s.value_dim), k.strides());
    const Cache cache{
        {k, {}},
        {v, {}},
        batch > 1 ? fovea::Addressing::paged(table_, longest / page) : fovea::Addressing{}};
    const int64_t rows = batch * s.q_len * s.q_heads;
    out.resize(static_cast<std::size_t>(rows * s.value_dim));
    fovea::Options options;
    options.kv_lens = s.kv_lens;
    options.mask = fovea::Mask::causal();
    const fovea::AnyView q = fovea::view<fovea::BSHD>(pool_of_inputs(rows * s.key_dim),
                                                      {batch, s.q_len, s.q_heads, s.key_dim});
    const fovea::AnyView to =
        fovea::view<fovea::BSHD>(out.data(), {batch, s.q_len, s.q_heads, s.value_dim});
    plan_ = fovea::detail::make_plan(auto_kernel().backend, q, cache, to, options, workers,
                                     fovea::Phases::two);
    require(plan_.status());
    workspace_.resize(plan_.workspace_size());
  }

  void run() {
    const fovea::Workspace workspace{workspace_.data(), workspace_.size()};
    time_each(runs_, [&](int worker) { return plan_.run(worker, workspace); });
    time_each(merges_, [&](int worker) { return plan_.merge(worker, workspace); });
  }

  // All wait for the slowest at the barrier between the phases.
  double seconds() const {
    return *std::max_element(runs_.begin(), runs_.end()) +
           *std::max_element(merges_.begin(), merges_.end());
  }

  std::vector<float> out;

 private:
  template <class Work>
  static void time_each(std::vector<double>& best, const Work& work) {
    using Clock = std::chrono::steady_clock;
    int worker = 0;
    for (double& seconds : best) {
      const Clock::time_point start = Clock::now();
      require(work(worker++));
      seconds = std::fmin(seconds, std::chrono::duration<double>(Clock::now() - start).count());
    }
  }

  std::vector<double> runs_, merges_;
  std::vector<int64_t> table_;
  fovea::Plan plan_;
  std::vector<char> workspace_;
};

}  // namespace

void print_many_cores() {
  std::vector<int64_t> uneven(32, 512);
  uneven.front() = 65536;
  const Server servers[] = {
      {"latent decode, 128/1 heads of 576 and 512, 32,768 keys", 128, 1, 576, 512, 1, {32768}},
      {"32 tokens, 32/8 heads of 128, 32,768 keys", 32, 8, 128, 128, 32, {32768}},
      {"decode, 8/1 heads of 128, 8,192 keys", 8, 1, 128, 128, 1, {8192}},
      {"decode, 8/1 heads of 128, 131,072 keys", 8, 1, 128, 128, 1, {131072}},
      {"token-major decode, 32/8 heads of 128, 65,536 keys and 31 x 512", 32, 8, 128, 128, 1,
       uneven, Layout::BSHD}};
  Table table("cores: f16, simulated by running the workers one after another; ms",
              {"", "1 worker", "slowest of 64", "speed-up"});
  for (const Server& server : servers) {
    Simulation one(server, 1);
    Simulation all(server, many);
    for (int round = 0; round < rounds(); ++round) {
      one.run();
      all.run();
    }
    if (one.out != all.out) fail(std::string(server.name) + " depends on the number of workers");
    table.add({server.name, milliseconds(one.seconds()), milliseconds(all.seconds()),
               format("%.0f", one.seconds() / all.seconds())});
  }
  table.print();
}

}  // namespace bench
