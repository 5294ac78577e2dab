// Simulates a server: runs a plan's 64 workers one after another, and times each.
#pragma once

namespace bench {

void print_many_cores();

}  // namespace bench
