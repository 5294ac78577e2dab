// The shapes that the benchmarks time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bench {

using std::int64_t;

struct Workload {
  std::string name;
  int64_t q_heads, kv_heads, head_dim, q_len, kv_len;
  bool causal = true;
  int64_t window = 0;    // 0 is none
  int64_t capacity = 0;  // 0 is kv_len
  int64_t batch = 1;
  int64_t latent_dim = 0;  // if not 0, V is so many of K's first features
  int64_t selected = 0;    // if not 0, each query sees only so many keys, in random runs
  int64_t run = 1;
  int64_t narrow_dim = 0;  // if not 0, V is a tensor of its own with fewer features than K

  int64_t value_dim() const {
    return latent_dim > 0 ? latent_dim : narrow_dim > 0 ? narrow_dim : head_dim;
  }
  int64_t slots() const { return capacity > 0 ? capacity : kv_len; }
  // The first key that query `i` sees, and the one after its last.
  int64_t first_key(int64_t i) const;
  int64_t end_key(int64_t i) const;
  int64_t keys_read() const;
  // Only visible pairs count.
  double flops() const;
};

const Workload& workload(const std::string& name);

// From --q_heads and the like.
bool has_own_geometry();
Workload own_geometry();

// Fails unless the shape makes sense and fits in memory.
void check_sizes(const Workload& shape);

// What the flags ask for: the user's own geometry, the named rows, all of them with --full, or
// else `quick`.
std::vector<Workload> chosen_workloads(const std::vector<std::string>& quick);

// The flags' choice if they made one, else `rows`, whether or not --full is given.
std::vector<Workload> chosen_or(const std::vector<std::string>& rows);

bool full_run();

std::vector<std::string> split_at_commas(const std::string& list);

}  // namespace bench
