// Attention and append for single calls, in every layout and format: the full tables.
#pragma once

#include <vector>

#include "harness/workloads.hpp"

namespace bench {

void print_tables(const std::vector<Workload>& shapes);

}  // namespace bench
