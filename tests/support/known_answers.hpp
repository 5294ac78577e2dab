// Small calls whose answers are worked out by hand.
#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "support/scenario.hpp"

namespace support {

inline constexpr double hidden = reference::minus_infinity;
inline const double not_a_number = std::nan("");

inline Spec lengths(int64_t q_len, int64_t kv_len, const MaskSpec& mask = {},
                    std::optional<int64_t> q_pos = {}) {
  Spec spec;
  spec.sequences = {{q_len, kv_len, q_pos}};
  spec.mask = mask;
  spec.scale = 1;
  return spec;
}

inline Spec with_dense(Spec spec, DType dtype = DType::f32) {
  spec.dense = DenseSpec{{dtype}};
  return spec;
}

inline Fill constant(double value) {
  return [=](const Place&, int64_t) { return value; };
}

inline Fill position_plus(double offset) {
  return [=](const Place& key, int64_t) { return static_cast<double>(key.token) + offset; };
}

inline Fill by_token(const Values& values) {
  return [=](const Place& key, int64_t) { return values.at(static_cast<std::size_t>(key.token)); };
}

inline bool is_close(double actual, double answer) {
  return std::isnan(answer) ? std::isnan(actual)
                            : std::abs(actual - answer) <= 1e-4 * std::abs(answer);
}

// With Q = 0, a row's output is the mean of the V rows that it sees. `prepare` may change that.
struct FlatCase {
  Spec spec;
  Fill v;
  std::function<void(Scenario&)> prepare = {};
  std::vector<int> workers{2};
};

using Answer = std::function<double(const Place& row)>;

// Checks the reference and every engine, in every layout of V.
void expect_answer(const FlatCase& flat, const Answer& answer);

// One answer for each query, the same in every head.
inline void expect_answer(const FlatCase& flat, const Values& answers) {
  expect_answer(flat,
                [&](const Place& row) { return answers.at(static_cast<std::size_t>(row.token)); });
}

inline void expect_answer(const FlatCase& flat, double answer) {
  expect_answer(flat, [&](const Place&) { return answer; });
}

}  // namespace support
