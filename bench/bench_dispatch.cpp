// Each unit of fovea::dispatch that this CPU runs, against the same source built for this CPU.
#include "fovea/dispatch/dispatched.hpp"
#include "harness/call.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

void run() {
  std::vector<Kernel> kernels{auto_kernel()};
  Table::Row header{"", "native"};
  for (const auto* unit = fovea::detail::dispatch_units; unit->kernels != nullptr; ++unit) {
    if (!unit->cpu_runs_it()) continue;
    kernels.push_back({unit->kernels->name, unit->kernels->automatic});
    header.emplace_back(unit->kernels->name);
  }
  header.emplace_back("chosen / native");

  const Machine machine;
  std::vector<std::pair<std::string, std::vector<Measurement>>> lines;
  for (const Workload& shape :
       chosen_workloads({"prefill-2k", "prefill-512", "verify-5", "decode-1k", "decode-8k"})) {
    for (const fovea::DType dtype : chosen_types("f16")) {
      auto& cells =
          lines.emplace_back(shape.name + " " + fovea::name(dtype), std::vector<Measurement>{})
              .second;
      for (const Kernel& kernel : kernels) {
        cells.emplace_back(Case{shape, dtype, fovea::Layout::BHSD, fovea::Layout::BHSD, kernel});
      }
    }
  }
  run_timings();

  machine.print();
  Table table("Dispatch: ms (share of the native build's limit)", header);
  for (const auto& [label, cells] : lines) {
    Table::Row row{label};
    for (const Measurement& cell : cells) row.push_back(cell.summary(machine));
    row.push_back(format("%.3fx", cells.back().seconds() / cells.front().seconds()));
    table.add(row);
  }
  table.print();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_program(argc, argv, "Compares run-time dispatch with a build for this CPU.",
                            bench::run);
}
