#include "harness/results.hpp"

#include <gflags/gflags.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "harness/suite.hpp"

DEFINE_string(json, "", "Also save the results in this file, as JSON");

namespace bench {

nlohmann::ordered_json& results() {
  static nlohmann::ordered_json all;
  return all;
}

void record_text(const std::string& key, const std::string& text) { results()[key] = text; }

void record_table(const std::string& title, const std::vector<std::vector<std::string>>& rows) {
  results()["tables"].push_back({{"title", title}, {"rows", rows}});
}

bool saves_results() { return !FLAGS_json.empty(); }

void check_results_file() {
  if (!saves_results()) return;
  // Appending nothing leaves an earlier run's file as it is, should this run fail.
  std::error_code ignored;
  const bool existed = std::filesystem::exists(FLAGS_json, ignored);
  if (!std::ofstream(FLAGS_json, std::ios::app))
    fail("--json: cannot write to '" + FLAGS_json + "'");
  if (!existed) std::filesystem::remove(FLAGS_json, ignored);
}

void save_results() {
  if (!saves_results()) return;
  std::ofstream file(FLAGS_json);
  file << results().dump(1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  if (!file.flush()) fail("--json: cannot write to '" + FLAGS_json + "'");
}

}  // namespace bench
