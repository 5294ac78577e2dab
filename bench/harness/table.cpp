#include "harness/table.hpp"

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <iomanip>
#include <iostream>

#include "harness/results.hpp"

namespace bench {

std::string format(const char* pattern, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, pattern);
  (void)std::vsnprintf(text, sizeof text, pattern, arguments);  // NOLINT(clang-analyzer-valist.*)
  va_end(arguments);
  return text;
}

std::string milliseconds(double seconds) {
  if (std::isnan(seconds)) return "-";
  const double value = seconds * 1e3;
  return format("%.*f", std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 0, 4),
                value);
}

void Table::print() const {
  std::vector<std::size_t> widths(rows_[0].size());
  for (const Row& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths.at(i) = std::max(widths.at(i), row[i].size());
  }
  record_table(title_, rows_);
  std::cout << '\n' << title_ << (title_.empty() ? "" : "\n");
  for (const Row& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      std::cout << (i == 0 ? std::left : std::right) << std::setw(static_cast<int>(widths[i] + 2))
                << row[i];
    }
    std::cout << '\n';
  }
}

}  // namespace bench
