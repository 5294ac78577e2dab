#include "harness/workloads.hpp"

#include <gflags/gflags.h>

#include <algorithm>
#include <sstream>

#include "harness/suite.hpp"

DEFINE_bool(full, false, "Run every row instead of a quick subset");
DEFINE_string(rows, "", "Comma-separated names of the rows to run, such as decode-8k,prefill-2k");
DEFINE_int64(q_heads, 32, "Your own geometry: query heads");
DEFINE_int64(kv_heads, 8, "Your own geometry: KV heads");
DEFINE_int64(head_dim, 128, "Your own geometry: head dim");
DEFINE_int64(q_len, 1, "Your own geometry: tokens per call");
DEFINE_int64(kv_len, 4096, "Your own geometry: tokens in the cache");
DEFINE_int64(capacity, 0, "Your own geometry: slots in the cache; 0 is kv_len");
DEFINE_int64(window, 0, "Your own geometry: sliding window; 0 is none");
DEFINE_bool(causal, true, "Your own geometry: causal mask");

namespace bench {
namespace {

const std::vector<Workload>& all_workloads() {
  static const std::vector<Workload> rows{
#include "workloads.inc"  // from workloads.csv
      // The shapes of ExecuTorch's SDPA benchmarks, named after their start position or length.
      {"et-decode-0", 32, 8, 128, 1, 1, true, 0, 2048},
      {"et-decode-64", 32, 8, 128, 1, 65, true, 0, 2048},
      {"et-decode-256", 32, 8, 128, 1, 257, true, 0, 2048},
      {"et-decode-512", 32, 8, 128, 1, 513, true, 0, 2048},
      {"et-decode-1024", 32, 8, 128, 1, 1025, true, 0, 2048},
      {"et-decode-mha-256", 32, 32, 128, 1, 257, true, 0, 2048},
      {"et-prefill-128", 32, 8, 128, 128, 128, true, 0, 2048},
      {"et-prefill-512", 32, 8, 128, 512, 512, true, 0, 2048},
  };
  return rows;
}

}  // namespace

bool has_own_geometry() {
  const auto flags = {"q_heads", "kv_heads", "head_dim", "q_len",
                      "kv_len",  "capacity", "window",   "causal"};
  return std::any_of(flags.begin(), flags.end(), given);
}

Workload own_geometry() {
  Workload w{"yours",      FLAGS_q_heads, FLAGS_kv_heads, FLAGS_head_dim, FLAGS_q_len,
             FLAGS_kv_len, FLAGS_causal,  FLAGS_window,   FLAGS_capacity};
  check_sizes(w);
  return w;
}

void check_sizes(const Workload& w) {
  const auto sizes = {w.q_heads, w.kv_heads, w.head_dim, w.q_len, w.kv_len, w.slots()};
  if (std::min(sizes) < 1 || w.window < 0 || w.capacity < 0) {
    fail("heads, head dim and lengths must be 1 or more, and --window and --capacity 0 or more");
  }
  const auto elements = [&](int64_t heads, int64_t tokens) {
    return static_cast<double>(heads) * static_cast<double>(tokens) *
           static_cast<double>(w.head_dim);
  };
  if (std::max(elements(w.q_heads, w.q_len), elements(w.kv_heads, w.slots())) > 0x1p30) {
    fail("a tensor of this geometry has over 2^30 elements");
  }
  if (w.window > 0 && !w.causal) fail("--window is causal, so it cannot go with --nocausal");
  if (w.slots() < w.kv_len) fail("--capacity is less than the tokens in the cache");
}

int64_t Workload::first_key(int64_t i) const {
  return window > 0 ? std::max<int64_t>(end_key(i) - window, 0) : 0;
}

int64_t Workload::end_key(int64_t i) const {
  return causal ? std::max<int64_t>(kv_len - q_len + i + 1, 0) : kv_len;
}

int64_t Workload::keys_read() const {
  const int64_t visible = kv_len - first_key(0);
  return selected > 0 ? std::min(selected * q_len, visible) : visible;
}

double Workload::flops() const {
  int64_t pairs = 0;
  for (int64_t i = 0; i < q_len; ++i)
    pairs += std::min(selected > 0 ? selected : kv_len, end_key(i) - first_key(i));
  return 2 * static_cast<double>(batch * (head_dim + value_dim()) * q_heads) *
         static_cast<double>(pairs);
}

const Workload& workload(const std::string& name) {
  std::string known;
  for (const Workload& w : all_workloads()) {
    if (w.name == name) return w;
    known += " " + w.name;
  }
  fail("there is no row called '" + name + "'. The rows are:" + known);
}

std::vector<Workload> chosen_or(const std::vector<std::string>& rows) {
  if (has_own_geometry()) return {own_geometry()};
  std::vector<Workload> chosen;
  for (const std::string& name : FLAGS_rows.empty() ? rows : split_at_commas(FLAGS_rows)) {
    chosen.push_back(workload(name));
  }
  return chosen;
}

std::vector<Workload> chosen_workloads(const std::vector<std::string>& quick) {
  return FLAGS_full && FLAGS_rows.empty() && !has_own_geometry() ? all_workloads()
                                                                 : chosen_or(quick);
}

bool full_run() { return FLAGS_full; }

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

}  // namespace bench
