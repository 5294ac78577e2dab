// What --json saves: the machine, every table that was printed, and whatever a program adds.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace bench {

nlohmann::ordered_json& results();

void record_text(const std::string& key, const std::string& text);
void record_table(const std::string& title, const std::vector<std::vector<std::string>>& rows);

// Whether --json was given.
bool saves_results();
// Fails if that file cannot be written, so that no timing is lost.
void check_results_file();
void save_results();

}  // namespace bench
