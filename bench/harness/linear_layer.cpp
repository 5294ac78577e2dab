#include "harness/linear_layer.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "fovea/fovea.hpp"
#include "fovea/isa/native.hpp"
#include "harness/kernels.hpp"
#include "harness/pool.hpp"

namespace bench {
namespace {

using fovea::AnyView;
using fovea::DType;
using fovea::Layout;
using reference::read_row;

std::vector<float> uniform(int64_t count, float low, float high) {
  std::mt19937 random(static_cast<unsigned>(count));
  std::vector<float> values(static_cast<std::size_t>(count));
  for (float& value : values) value = std::uniform_real_distribution(low, high)(random);
  return values;
}

int64_t decays_of(const LinearShape& s) { return s.rule == Rule::kda ? s.key_dim : 1; }

// Calls work(begin, end) with each worker's part of `count`.
template <class Work>
void share(int64_t count, const Work& work) {
  const int workers = executor().workers();
  executor().run([&](int i) { work(count * i / workers, count * (i + 1) / workers); });
}

}  // namespace

LinearLayer::LinearLayer(const LinearShape& shape, int64_t tokens, bool transposed)
    : shape_(shape),
      tokens_(tokens),
      transposed_(transposed),
      log_decay_(uniform(tokens * shape.heads * decays_of(shape), -0.1F, 0)),
      beta_(uniform(tokens * shape.heads, 0, 1)),
      workspace_(
          fovea::max_linear_workspace_size(shape.key_dim, shape.value_dim, executor().workers())) {
  next_state();
  check();
}

float* LinearLayer::next_state() {
  static int64_t used = 0;
  const int64_t bytes = (shape_.state_bytes() + 63) / 64 * 64;
  if (used >= rotation_bytes) used = 0;
  used += bytes;
  return pool_of_states((rotation_bytes + bytes) / 4) + (used - bytes) / 4;
}

// Q, K and V lie side by side, as the convolution leaves them.
AnyView LinearLayer::input(int64_t first_channel, int64_t heads, int64_t dim) const {
  const int64_t all = shape_.channels();
  return fovea::view(pool_of_inputs((tokens_ + shape_.taps) * all) + first_channel, DType::f32,
                     Layout::BSHD, {1, tokens_, heads, dim}, {0, all, dim, 1});
}

AnyView LinearLayer::output(int64_t heads, int64_t dim) const {
  return fovea::view<fovea::BSHD>(pool_of_outputs(tokens_ * shape_.channels()),
                                  {1, tokens_, heads, dim});
}

AnyView LinearLayer::state_view(float* data) const {
  const Layout layout = transposed_ ? Layout::BHDS : Layout::BHSD;
  return fovea::view(
      data, DType::f32, layout,
      reference::in_layout(layout, 1, shape_.heads, shape_.key_dim, shape_.value_dim));
}

fovea::LinearOptions LinearLayer::options() const {
  fovea::LinearOptions o;
  o.log_decay =
      fovea::view<fovea::BSHD>(log_decay_.data(), {1, tokens_, shape_.heads, decays_of(shape_)});
  o.normalize_qk = shape_.rule != Rule::gated;
  if (o.normalize_qk)
    o.beta = fovea::view<fovea::BSHD>(beta_.data(), {1, tokens_, shape_.heads, 1});
  return o;
}

fovea::LinearPlan LinearLayer::plan_on(float* state, int workers) const {
  const LinearShape& s = shape_;
  const int64_t keys = s.key_heads * s.key_dim;
  return fovea::make_linear_plan(input(0, s.key_heads, s.key_dim),
                                 input(keys, s.key_heads, s.key_dim),
                                 input(2 * keys, s.heads, s.value_dim), state_view(state),
                                 output(s.heads, s.value_dim), options(), workers);
}

fovea::LinearPlan LinearLayer::plan(int workers) { return plan_on(next_state(), workers); }

void LinearLayer::attend() {
  require(plan(executor().workers()).execute(executor(), {workspace_.data(), workspace_.size()}));
}

void LinearLayer::convolve() {
  if (shape_.taps == 1) return;
  const int64_t all = shape_.channels();
  fovea::ConvOptions o;
  o.silu = true;
  const AnyView x = input(0, 1, all);
  require(fovea::causal_conv(
      x, fovea::view<fovea::BHSD>(pool_of_inputs(0), {1, 1, shape_.taps, all}),
      fovea::view<fovea::BHSD>(next_state() + shape_.state_values(), {1, 1, shape_.taps - 1, all}),
      output(1, all), o, executor(), {workspace_.data(), workspace_.size()}));
}

void LinearLayer::touch_state() {
  using Isa = fovea::detail::NativeIsa;
  float* const state = next_state();
  share(shape_.state_values() / Isa::lanes, [=](int64_t begin, int64_t end) {
    for (float* s = state + begin * Isa::lanes; s < state + end * Isa::lanes; s += Isa::lanes)
      Isa::store(s, Isa::load(s) * Isa::splat(-1));
  });
}

void LinearLayer::copy_input() {
  const int64_t count = tokens_ * shape_.channels();
  const float* const from = pool_of_inputs(count);
  float* const to = pool_of_outputs(count);
  share(count,
        [=](int64_t begin, int64_t end) { std::copy(from + begin, from + end, to + begin); });
}

void LinearLayer::check() const {
  const LinearShape& s = shape_;
  std::vector<float> zeros(static_cast<std::size_t>(s.state_values()));
  const fovea::LinearPlan plan = plan_on(zeros.data(), executor().workers());
  std::vector<char> memory(plan.workspace_size());
  require(plan.execute(executor(), {memory.data(), memory.size()}));
  const fovea::LinearOptions o = options();
  std::vector state(static_cast<std::size_t>(s.key_dim),
                    reference::Values(static_cast<std::size_t>(s.value_dim)));
  reference::Error error;
  for (int64_t t = 0; t < std::min<int64_t>(tokens_, 512); ++t) {
    const auto last_of = [&](int64_t part) {
      const auto row = read_row(input(part * s.key_heads * s.key_dim, s.key_heads, s.key_dim),
                                {0, s.key_heads - 1, t});
      return o.normalize_qk ? reference::normalized(row) : row;
    };
    const reference::Place at{0, s.heads - 1, t};
    reference::LinearToken token{
        last_of(1),
        read_row(input(2 * s.key_heads * s.key_dim, s.heads, s.value_dim), at),
        read_row(o.log_decay, at),
        {}};
    if (o.normalize_qk) token.beta = read_row(o.beta, at)[0];
    reference::take_token(state, token);
    error.add(
        read_row(output(s.heads, s.value_dim), at),
        reference::read_state(state, last_of(0), 1 / std::sqrt(static_cast<double>(s.key_dim))));
  }
  if (!(error.relative() <= 1e-5)) fail("linear attention gave a wrong result");
}

}  // namespace bench
