// Which cache layout, and which format, should an engine use on this machine?
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "harness/call.hpp"
#include "harness/table.hpp"

namespace bench {
namespace {

using fovea::DType;
using fovea::Layout;

constexpr Layout layouts[] = {Layout::BSHD, Layout::BHSD, Layout::BHDS};

struct Cell {
  Layout k, v;
  Measurement attention;
  Timing append;

  double seconds() const { return attention.seconds() + append.seconds(); }
  std::string pair() const { return format("%s/%s", fovea::name(k), fovea::name(v)); }
};

// One workload and type, in each layout pair that the type has.
struct Line {
  Workload shape;
  DType dtype;
  double error;
  std::vector<Cell> cells;

  const Cell& winner() const {
    return *std::min_element(cells.begin(), cells.end(), [](const Cell& a, const Cell& b) {
      return a.seconds() < b.seconds() || std::isnan(b.seconds());
    });
  }
};

Line measure(const Workload& shape, DType dtype) {
  Line line{shape, dtype, 0, {}};
  for (const Layout k : layouts) {
    for (const Layout v : layouts) {
      if (fovea::detail::is_block(dtype) && (k == Layout::BHDS || v == Layout::BHDS)) continue;
      const Measurement attention({shape, dtype, k, v});
      line.cells.push_back({k, v, attention, attention.time_append()});
    }
  }
  line.error = format_error(shape, dtype);
  return line;
}

// One column for each layout pair.
template <class Text>
void print_grid(const std::string& title, const std::vector<Line>& lines, const Text& text) {
  Table::Row keys{"K"};
  Table::Row values{"V"};
  for (int pair = 0; pair < 9; ++pair) {
    keys.emplace_back(fovea::name(layouts[pair / 3]));
    values.emplace_back(fovea::name(layouts[pair % 3]));
  }
  Table table(title, keys);
  table.add(values);
  for (const Line& line : lines) {
    Table::Row row(keys.size(), "-");
    row[0] = line.shape.name + " " + fovea::name(line.dtype);
    for (const Cell& cell : line.cells) {
      row[1 + 3 * static_cast<std::size_t>(cell.k) + static_cast<std::size_t>(cell.v)] =
          text(line, cell);
    }
    table.add(row);
  }
  table.print();
}

void print_formats(const std::vector<Line>& lines, const Machine& machine) {
  Table table(
      "Each format in its best layout. Error is relative L2 against f64 on the unrounded cache",
      {"", "K/V", "attention ms", "append ms", "share", "bytes/token", "error"});
  for (const Line& line : lines) {
    const Cell& best = line.winner();
    table.add({line.shape.name + " " + fovea::name(line.dtype), best.pair(),
               milliseconds(best.attention.seconds()), milliseconds(best.append.seconds()),
               best.attention.share(machine),
               format("%.0f", bytes_per_token(line.shape, line.dtype)),
               format("%.1e", line.error)});
  }
  table.print();
}

void run() {
  const Machine machine;
  std::vector<Line> lines;
  for (const Workload& shape : chosen_workloads({"prefill-512", "decode-1k", "decode-8k"})) {
    for (const DType dtype :
         chosen_types(full_run() ? "f32,f16,bf16,i8,fp8_e4m3,q8_0,q5_1,q5_0,q4_1,q4_0,iq4_nl"
                                 : "f32,f16,q8_0")) {
      if (fovea::detail::is_block(dtype) && shape.head_dim % 32 != 0) {
        std::printf("%s is left out: it needs a head dim that is a multiple of 32\n",
                    fovea::name(dtype));
      } else {
        lines.push_back(measure(shape, dtype));
      }
    }
  }
  run_timings();

  machine.print();
  print_grid("Attention, ms", lines,
             [](const Line&, const Cell& c) { return milliseconds(c.attention.seconds()); });
  print_grid("Attention, share of the limit", lines,
             [&](const Line&, const Cell& c) { return c.attention.share(machine); });
  print_grid("Append of the same tokens, ms", lines,
             [](const Line&, const Cell& c) { return milliseconds(c.append.seconds()); });
  print_formats(lines, machine);
  print_grid("Which layout? Attention plus append, relative to the [best], which is in ms", lines,
             [](const Line& line, const Cell& c) {
               if (&c == &line.winner()) return "[" + milliseconds(c.seconds()) + "]";
               return std::isnan(c.seconds())
                          ? "-"
                          : format("%.2fx", c.seconds() / line.winner().seconds());
             });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  bench::initialize(argc, argv, "Times attention and append in every pair of K and V layouts.");
  bench::run();
}
