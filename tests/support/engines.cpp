#include "support/engines.hpp"

#include <algorithm>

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
    std::vector<Engine> list = eigen_engines();
    for (const auto* table : isa_tables()) {
      list.push_back({"Flash", table->name, table->flash});
      list.push_back({"Decode", table->name, table->decode});
    }
    list.push_back({"Auto", isa_tables().back()->name, isa_tables().back()->automatic});
    return list;
  }();
  return all;
}

const Engine& native_engine(const std::string& kernel) {
  return *std::find_if(engines().rbegin(), engines().rend(),
                       [&](const Engine& e) { return e.kernel == kernel; });
}

}  // namespace support
