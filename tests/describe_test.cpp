// What describe() says, and the manual's table of the same rules.
#include "fovea/api/describe.hpp"

#include <fstream>
#include <sstream>

#include "fovea/decode/choose.hpp"
#include "fovea/flash/choose.hpp"
#include "fovea/isa/portable.hpp"
#include "support/known_answers.hpp"

namespace support {
namespace {

namespace detail = fovea::detail;

TEST(Describe, NamesTheChoicesForEachSequence) {
  Spec spec;
  spec.ragged = true;
  spec.sequences = {{1, 4096}, {0, 9}, {64, 64}};
  spec.v.layout = Layout::BHDS;
  const Scenario scenario(spec);
  for (const Engine& engine : engines("Auto")) {
    const fovea::Plan plan = scenario.plan(engine);
    const fovea::Description first = fovea::describe(plan);
    EXPECT_EQ(first.text, "Decode: qk f32_rows 4x" + std::to_string(first.qk.columns) +
                              ", pv f32_columns 4x" + std::to_string(first.pv.columns) +
                              ", 4 splits");
    EXPECT_STREQ(fovea::describe(plan, 2).kernel, "Flash");
    EXPECT_STREQ(fovea::describe(plan, 2).pv.name, "f32_fma");
    for (const int64_t sequence : {-1, 1, 3})
      EXPECT_STREQ(fovea::describe(plan, sequence).kernel, "none");
  }
  EXPECT_STREQ(fovea::describe(scenario.plan(gqa_engine())).kernel, "Gqa");
  EXPECT_STREQ(fovea::describe(fovea::Plan()).text, "nothing");
}

// The traits that the rules read, of the best CPUs of each kind.
struct X86 : detail::Portable<16> {
  static constexpr bool has_i16_dots = true, has_i8_dots = true;
};
struct Zen4 : X86 {
  static constexpr bool has_bf16_dots = true;
};
struct Arm : detail::Portable<4> {
  static constexpr bool has_i8_dots = true, has_i8_matrices = true, has_f16_fmas = true;
  static constexpr bool has_bf16_dots = true, has_bf16_matrices = true;
  static constexpr int least_byte = -128, most_byte = 127;
};

// A cell for each CPU, on a large head-major call.
template <template <class...> class Qk, template <class...> class Pv, class F, class... Isas>
std::string cells() {
  std::string text;
  const auto add = [&text](auto table, const char* after) {
    table.template choose<F>(~detail::need::columns, [&](auto product) { text += product.name; });
    text += after;
  };
  ((add(Qk<Isas, F>{}, "; "), add(Pv<Isas, F>{}, " | ")), ...);
  return text.substr(0, text.size() - 1);
}

// Formats with the same products share a row.
template <template <class...> class Qk, template <class...> class Pv>
std::string rows_of(const std::string& kernel) {
  std::map<std::string, std::string> formats;
  detail::for_each_format<detail::as_cache>([&](auto format) {
    std::string& names = formats[cells<Qk, Pv, decltype(format), X86, Zen4, Arm>()];
    names += (names.empty() ? "" : ", ") + std::string(format.name);
  });
  std::ostringstream text;
  for (const auto& [row, names] : formats)
    text << "| " << kernel << " | " << names << " | " << row << '\n';
  return text.str();
}

TEST(Describe, TheManualsTableFollowsFromTheRules) {
  const std::string table = "|---|---|---|---|---|\n" +
                            rows_of<detail::FlashQk, detail::FlashPv>("Flash") +
                            rows_of<detail::DecodeQk, detail::DecodePv>("Decode") + "\n";
  std::ostringstream manual;
  manual << std::ifstream(FOVEA_TEST_DOCS "/running.md").rdbuf();
  EXPECT_NE(manual.str().find(table), std::string::npos) << "docs/running.md must have:\n" << table;
}

}  // namespace
}  // namespace support
