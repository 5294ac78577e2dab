#include "support/engines.hpp"

#include <algorithm>
#include <iterator>

#include "fovea/dispatch/dispatched.hpp"

namespace support {

const std::vector<const fovea::detail::KernelTable*>& isa_tables() {
  static const auto tables = [] {
    std::vector<const fovea::detail::KernelTable*> all;
#if defined(FOVEA_TEST_TWIN)
    all.push_back(&twin_kernels());
#endif
    for (const auto* unit = fovea::detail::dispatch_units; unit->kernels != nullptr; ++unit) {
      if (unit->cpu_runs_it()) all.push_back(unit->kernels);
    }
    return all;
  }();
  return tables;
}

const std::vector<Engine>& engines() {
  static const auto all = [] {
    std::vector<Engine> list{gemm_engine(), gqa_engine()};
    for (const auto* table : isa_tables()) {
      list.push_back({"Flash", table->name, table->flash});
      list.push_back({"Decode", table->name, table->decode});
      list.push_back({"Auto", table->name, table->automatic});
    }
    return list;
  }();
  return all;
}

std::vector<Engine> engines(const std::string& kernel) {
  std::vector<Engine> list;
  std::copy_if(engines().begin(), engines().end(), std::back_inserter(list),
               [&](const Engine& e) { return e.kernel == kernel; });
  return list;
}

}  // namespace support
