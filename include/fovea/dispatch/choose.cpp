// Picks the best unit that the CPU and the operating system allow. Compiled for the baseline.
#include <atomic>
#include <cstring>
#include <iterator>

#include "fovea/dispatch/dispatched.hpp"
#include "fovea_units.hpp"  // written by the build

namespace fovea {
namespace detail {

#define FOVEA_DECLARE(unit) extern const KernelTable unit;
namespace units {
FOVEA_UNITS(FOVEA_DECLARE)
}

#define FOVEA_ENTRY(unit) {&units::unit, needs::unit},
const DispatchUnit dispatch_units[] = {FOVEA_UNITS(FOVEA_ENTRY){nullptr, 0}};

namespace {

constexpr std::ptrdiff_t unit_count = std::size(dispatch_units) - 1;

std::atomic<const KernelTable*> chosen{nullptr};

const KernelTable* best_of(std::ptrdiff_t count) {
  return best_unit(dispatch_units, count, features_of_this_cpu()).kernels;
}

}  // namespace

const KernelTable& chosen_kernels() {
  const KernelTable* kernels = chosen.load();
  if (kernels != nullptr) return *kernels;
  // A cap that another thread sets meanwhile wins.
  chosen.compare_exchange_strong(kernels, best_of(unit_count));
  return *chosen.load();
}

}  // namespace detail

Status cap_isa(const char* name) {
  using detail::dispatch_units;
  Status status;
  std::ptrdiff_t count = detail::unit_count;
  while (name != nullptr && count > 0 &&
         std::strcmp(name, dispatch_units[count - 1].kernels->name) != 0)
    --count;
  if (count > 0) {
    detail::chosen = detail::best_of(count);
  } else {
    detail::refuse(
        status, StatusCode::bad_option, "the ISA is \"%s\"; expected one from \"%s\" to \"%s\"",
        name, dispatch_units->kernels->name, dispatch_units[detail::unit_count - 1].kernels->name);
  }
  return status;
}

}  // namespace fovea
