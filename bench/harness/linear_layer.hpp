// One sequence's calls of a linear layer, on token-major f32 tensors.
#pragma once

#include <vector>

#include "fovea/run/plan.hpp"
#include "harness/linear_shape.hpp"

namespace bench {

// Each call takes the next of many states, so that they come from memory, as a model's do.
class LinearLayer {
 public:
  // Checks its last head against the f64 recurrence.
  LinearLayer(const LinearShape& shape, int64_t tokens, bool transposed = false);

  void attend();
  void convolve();

  fovea::LinearPlan plan(int workers);
  // The floors: reading and writing a state once, and copying the convolution's input.
  void touch_state();
  void copy_input();

 private:
  float* next_state();
  fovea::AnyView input(int64_t first_channel, int64_t heads, int64_t dim) const;
  fovea::AnyView output(int64_t heads, int64_t dim) const;
  fovea::AnyView state_view(float* data) const;
  fovea::LinearOptions options() const;
  fovea::LinearPlan plan_on(float* state, int workers) const;
  void check() const;

  LinearShape shape_;
  int64_t tokens_;
  bool transposed_;
  std::vector<float> log_decay_, beta_;
  std::vector<char> workspace_;
};

}  // namespace bench
