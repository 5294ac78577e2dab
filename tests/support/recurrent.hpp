// What the tests of linear attention and of its convolution share.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "fovea/fovea.hpp"
#include "support/buffer.hpp"
#include "support/engines.hpp"
#include "support/random_spec.hpp"

namespace support {

// The standard fixes the generator's numbers, but not a distribution's.
class Draw {
 public:
  explicit Draw(unsigned seed) : bits_(seed) {}

  int64_t below(int64_t end) { return static_cast<int64_t>(bits_() % static_cast<unsigned>(end)); }
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(bits_()) * 0x1p-32;
  }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int64_t>(choices.size()))];
  }
  Format format(bool f32 = false) {
    return {f32 ? DType::f32 : one_of({DType::f32, DType::f32, DType::f16, DType::bf16}),
            one_of({Layout::BSHD, Layout::BHSD, Layout::BHDS}),
            one_of({Spacing::packed, Spacing::packed, Spacing::padded, Spacing::gaps})};
  }
  Buffer buffer(const Format& format, const Extents& extents, double low = -1, double high = 1) {
    Buffer made(format, extents);
    made.set_all([&](const Place&, int64_t) { return between(low, high); });
    return made;
  }

 private:
  std::mt19937 bits_;
};

// Sequences of one length, or end to end, whose states are in order or in a pool.
struct Batch {
  explicit Batch(int64_t tokens) : sequences(1), length(tokens) {}
  Batch(Draw& draw, int64_t tokens) : sequences(1 + draw.below(3)), length(tokens) {
    if (draw.below(3) == 0) {
      offsets = {0};
      for (int64_t i = 0; i < sequences; ++i)
        offsets.push_back(offsets.back() + draw.below(tokens + 1));
    }
    for (int64_t i = draw.below(3) == 0 ? sequences : 0; i > 0; --i) slots.push_back(2 * i - 1);
  }

  Extents of_tokens(int64_t heads, int64_t features) const {
    return offsets.empty() ? Extents{sequences, heads, length, features}
                           : Extents{1, heads, offsets.back(), features};
  }
  int64_t states() const { return slots.empty() ? sequences : 2 * sequences; }
  int64_t slot(int64_t b) const { return slots.empty() ? b : fovea::Indices(slots)[b]; }
  int64_t tokens(int64_t b) const {
    return offsets.empty() ? length : fovea::Indices(offsets)[b + 1] - fovea::Indices(offsets)[b];
  }
  Place place(int64_t b, int64_t head, int64_t token) const {
    return offsets.empty() ? Place{b, head, token}
                           : Place{0, head, fovea::Indices(offsets)[b] + token};
  }
  template <class Options>
  void describe(Options& options) const {
    if (!offsets.empty()) options.q_offsets = {offsets.data(), sequences + 1};
    if (!slots.empty()) options.state_indices = {slots.data(), sequences};
  }

  int64_t sequences, length;
  std::vector<int64_t> offsets, slots;
};

// The last worker first, on a dirty, unaligned workspace of exactly the reported size.
template <class Plan>
void run_parts(const Plan& plan) {
  ASSERT_STREQ(plan.status().message(), "ok");
  std::vector<char> memory(plan.workspace_size() + 1, -1);
  for (int worker = plan.workers(); worker-- > 0;)
    ASSERT_STREQ(plan.run(worker, {memory.data() + 1, plan.workspace_size()}).message(), "ok");
}

inline double rounding_of(const Buffer& out) {
  const DType type = out.view().dtype();
  return type == DType::f32 ? 0 : type == DType::f16 ? 0x1p-11 : 0x1p-8;
}

inline void expect_refusal(const fovea::Status& status, const char* words) {
  EXPECT_NE(std::string(status.message()).find(words), std::string::npos) << status.message();
}

}  // namespace support
