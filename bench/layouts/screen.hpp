// A verdict on one screen.
#pragma once

#include "layouts/verdict.hpp"

namespace bench {

void print_verdict(const Verdict& verdict);

}  // namespace bench
