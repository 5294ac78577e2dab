#include "support/known_answers.hpp"

namespace support {
namespace {

void expect_rows(const Scenario& scenario, const Answer& answer,
                 const std::function<Values(const Place&)>& output) {
  int wrong = 0;
  scenario.for_each_row([&](const Place& row) {
    for (const double value : output(row)) {
      if (is_close(value, answer(row)) || wrong++ > 0) continue;
      ADD_FAILURE() << "sequence " << row.batch << ", head " << row.head << ", query " << row.token
                    << " is " << value << "; expected " << answer(row);
    }
  });
}

}  // namespace

void expect_answer(const FlatCase& flat, const Answer& answer) {
  for (const Layout layout : {Layout::BSHD, Layout::BHSD, Layout::BHDS}) {
    Spec spec = flat.spec;
    if (layout == Layout::BHDS && fovea::detail::is_block(spec.v.dtype)) continue;
    SCOPED_TRACE(std::string("V in ") + fovea::name(layout));
    spec.v.layout = layout;
    Scenario scenario(spec);
    scenario.set_q(constant(0));
    scenario.set_v(flat.v);
    if (flat.prepare) flat.prepare(scenario);
    const auto expected = scenario.expected();
    auto next = expected.begin();
    expect_rows(scenario, answer, [&](const Place&) { return next++->row.out; });
    for (const Engine& engine : engines()) {
      for (const int workers : flat.workers) {
        SCOPED_TRACE(engine.name() + ", " + std::to_string(workers) + " workers");
        scenario.run(engine, {workers});
        expect_rows(scenario, answer, [&](const Place& row) { return scenario.output(row); });
        EXPECT_EQ(mismatch(scenario, expected), "");
      }
    }
  }
}

}  // namespace support
