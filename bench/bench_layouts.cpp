// Which cache layout, and which format, should an engine use for this model on this machine?
#include <gflags/gflags.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>

#include "harness/results.hpp"
#include "harness/table.hpp"
#include "layouts/screen.hpp"
#include "layouts/sweep.hpp"
#include "layouts/tables.hpp"

DEFINE_string(model, "",
              "A Hugging Face config.json, or its folder. Default: Llama 3.1 8B's heads");
DEFINE_int64(context, 4096, "Tokens in the model's cache");
DEFINE_double(seconds, 45, "The most time to spend on rounds, if a comparison is not yet settled");
DEFINE_bool(tables, false,
            "Print the full tables in place of the verdict, as --rows, --full, a --q_len "
            "above 16 and Google Benchmark's flags do");
DEFINE_bool(calibrate, false, "Check that a tie and a gap of 1.2x are told apart on this machine");

namespace bench {
namespace {

Model model_from_file() {
  if (has_own_geometry() || given("rows") || full_run())
    fail("--model has its own shapes: give --context, and no geometry, --rows or --full");
  std::filesystem::path path = FLAGS_model;
  if (std::filesystem::is_directory(path)) path /= "config.json";
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("--model: cannot read '" + path.string() + "'; expected a config.json");
  try {
    return read_config(file, FLAGS_context);
  } catch (const std::runtime_error& error) {
    fail(path.string() + ": " + error.what());
  }
}

Model chosen_model() {
  if (FLAGS_context < 1) fail("--context must be 1 or more");
  if (given("context") && (given("kv_len") || given("rows") || full_run()))
    fail("--kv_len, --rows and --full set the length too, so they cannot go with --context");
  Model model;
  if (given("model")) {
    model = model_from_file();
  } else {
    Workload shape = own_geometry();
    if (given("context")) shape.kv_len = FLAGS_context;
    model = has_own_geometry() ? Model{"Your geometry", {{shape}}, {}}
                               : Model{"Llama 3.1 8B", {{shape, 32}}, {}};
  }
  for (const Layers& layers : model.layers) check_sizes(layers.shape);
  return model;
}

std::vector<Workload> shapes_for_tables(const Model& model) {
  if (!given("model") && !given("context"))
    return chosen_workloads({"prefill-512", "decode-1k", "decode-8k"});
  std::vector<Workload> shapes;
  for (const Layers& layers : model.layers) {
    Workload w = layers.shape;
    if (w.selected >= w.kv_len) w.selected = 0;
    if (layers.own_cache) shapes.push_back(w);
  }
  return shapes;
}

void calibrate(const Model& model, const RaceLimits& limits) {
  const Race race = race_known_gaps(model, limits);
  const std::vector<Standing> all = race.standings();
  const char* names[] = {"head-major", "the same again", "the same with 1.2 times the work"};
  Table table(format("\nAfter %d rounds", race.rounds()), {"", "ratio", "quartiles", "verdict"});
  for (std::size_t i = 0; i < all.size(); ++i) {
    table.add({names[i], format("%.2fx", all[i].ratio),
               format("%.2f to %.2f", all[i].low, all[i].high), name(all[i].place)});
  }
  table.print();
  if (all[0].place == Place::behind || all[1].place == Place::behind ||
      all[2].place != Place::behind)
    fail("expected a tie and one behind: this machine is too noisy, or --seconds too short");
}

void give_verdict(const Model& model, const RaceLimits& limits) {
  const Verdict verdict = reach_verdict(model, limits);
  const Machine machine;
  std::optional<Sweep> sweep;
  if (saves_results()) sweep.emplace(verdict);
  run_timings();
  machine.print();
  print_verdict(verdict);
  if (sweep) sweep->record(machine);
}

void run(bool has_benchmark_flags) {
  if (!(FLAGS_seconds > 0)) fail("--seconds must be more than 0");
  // The least rounds spread each race over several seconds.
  const RaceLimits limits{std::max(rounds(), 16), FLAGS_seconds};
  const Model model = chosen_model();
  // The verdict is about a decode step, and a call of many tokens is none.
  const bool is_prefill = own_geometry().q_len > 16;
  const bool tables =
      FLAGS_tables || given("rows") || full_run() || has_benchmark_flags || is_prefill;
  if (tables && (FLAGS_calibrate || given("seconds")))
    fail("--calibrate and --seconds belong to the verdict, and cannot go with the tables");
  if (tables) return print_tables(shapes_for_tables(model));
  if (FLAGS_calibrate) return calibrate(model, limits);
  give_verdict(model, limits);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const bool has_benchmark_flags = std::any_of(argv, argv + argc, [](std::string_view argument) {
    return argument.rfind("--benchmark_", 0) == 0;
  });
  return bench::run_program(argc, argv, "Says which K and V layouts to use, in each format.",
                            [&] { bench::run(has_benchmark_flags); });
}
