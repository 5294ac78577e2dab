// Plain-text tables.
#pragma once

#include <string>
#include <vector>

namespace bench {

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);

// Three significant digits.
std::string milliseconds(double seconds);

class Table {
 public:
  using Row = std::vector<std::string>;

  Table(std::string title, Row header) : title_(std::move(title)), rows_{std::move(header)} {}

  void add(Row row) { rows_.push_back(std::move(row)); }
  void print() const;

 private:
  std::string title_;
  std::vector<Row> rows_;
};

}  // namespace bench
