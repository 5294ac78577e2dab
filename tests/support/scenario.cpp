#include "support/scenario.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "fovea/run/executors.hpp"

namespace support {
namespace {

using fovea::Mask;
using reference::minus_infinity;

Mask to_mask(const MaskSpec& m) {
  const auto distance = [](int64_t x) { return x < 0 ? Mask::unbounded : x; };
  Mask mask = Mask::window(distance(m.left), distance(m.right));
  if (m.left < 0 && m.right < 0) mask = Mask::none();
  if (m.right == 0) mask = m.left < 0 ? Mask::causal() : Mask::sliding_window(m.left + 1);
  if (m.chunk > 0) mask = Mask::chunked(m.chunk);
  return mask.with_prefix(m.prefix).with_pinned(m.pinned);
}

fovea::Floats optional_floats(const std::vector<float>& values) {
  return values.empty() ? fovea::Floats{} : fovea::Floats{values};
}

}  // namespace

Scenario::Scenario(Spec description) : spec(std::move(description)), slots_(spec.sequences.size()) {
  for (const SequenceSpec& s : spec.sequences) {
    kv_lens_.push_back(s.kv_len);
    q_positions_.push_back(s.q_pos.value_or(s.kv_len - s.q_len));
    q_offsets_.push_back(q_offsets_.back() + s.q_len);
    for (int64_t i = 0; spec.scattered_queries && i < s.q_len; ++i)
      token_positions_.push_back(q_positions_.back() +
                                 (i * i * 29 + spec.seed % 7) % (s.q_len + 90));
  }
  const Extents cache = place_keys();
  columns_ = cache.feature;
  const int64_t batch = spec.ragged ? 1 : static_cast<int64_t>(kv_lens_.size());
  const int64_t tokens = spec.ragged ? q_offsets_.back() : spec.sequences.at(0).q_len;
  q = Buffer(spec.q, {batch, spec.q_heads, tokens, spec.key_dim});
  k = Buffer(spec.k, {cache.batch, spec.kv_heads, cache.token, spec.key_dim});
  v = Buffer(spec.v, {cache.batch, spec.kv_heads, cache.token, spec.value_dim});
  out = Buffer(spec.out, {batch, spec.q_heads, tokens, spec.value_dim});
  lse = Buffer({DType::f32, Layout::BHSD, spec.out.spacing}, {batch, spec.q_heads, tokens, 1});

  std::mt19937 random(spec.seed);
  std::normal_distribution<float> normal;
  const Fill noise = [&](const Place&, int64_t) { return normal(random); };
  set_q(noise);
  set_k(noise);
  set_v(noise);
  if (spec.selection) select_at_random();
  if (spec.relative_bias) {
    relative_bias =
        Buffer(spec.relative_bias->first, {1, spec.q_heads, 1, 2 * spec.relative_bias->second + 1});
    relative_bias.set_all([&](const Place&, int64_t) {
      return random() % 24 == 0 ? minus_infinity : normal(random);
    });
  }
  if (!spec.dense) return;
  dense = Buffer(spec.dense->format,
                 {spec.dense->per_batch ? batch : 1, spec.dense->per_head ? spec.q_heads : 1,
                  spec.dense->per_query ? tokens : 1, cache.feature});
  set_dense([](const Place&, int64_t) { return 0; });
}

void Scenario::want_weights(const Format& format) {
  weights = Buffer(format, {q.extents().batch, spec.q_heads, q.extents().token, columns_ + 1});
}

void Scenario::want_key_mass(const Format& format) {
  key_mass = Buffer(format, {static_cast<int64_t>(slots_.size()), spec.kv_heads, 1, columns_ + 1});
}

void Scenario::select_at_random() {
  const SelectionSpec& s = *spec.selection;
  const int64_t heads = s.per_head ? spec.kv_heads : 1;
  selection = Buffer(s.format, {q.extents().batch, heads, q.extents().token, s.entries});
  std::mt19937 random(spec.seed);
  for_each_row([&](const Place& row) {
    if (row.head >= heads || s.entries == 0) return;
    const int64_t runs = (kv_lens_[at(row.batch)] + s.run - 1) / s.run;
    // Mostly among the keys that are stored, which in a ring are the last.
    const auto stored = static_cast<int64_t>(slots_[at(row.batch)].size()) / s.run + 2;
    std::uniform_int_distribution<int64_t> entry(std::max<int64_t>(runs - stored, -1), runs - 1);
    Values line(at(s.entries));
    for (double& x : line) x = random() % 8 == 0 ? -1 : static_cast<double>(entry(random));
    selection.set(in_q(row), line);
  });
}

void Scenario::for_each_row(const std::function<void(const Place&)>& visit) const {
  for (std::size_t b = 0; b < slots_.size(); ++b) {
    for_each_place({1, spec.q_heads, spec.sequences[b].q_len, 0}, [&](const Place& place) {
      visit({static_cast<int64_t>(b), place.head, place.token});
    });
  }
}

Place Scenario::in_q(const Place& row) const {
  return spec.ragged ? Place{0, row.head, q_offsets_[at(row.batch)] + row.token} : row;
}

Place Scenario::in_dense(const Place& row) const {
  const Place place = in_q(row);
  const Extents extents = dense.extents();
  return {place.batch % extents.batch, place.head % extents.head, place.token % extents.token};
}

int64_t Scenario::position_of(const Place& row) const {
  if (spec.scattered_queries) return token_positions_[at(q_offsets_[at(row.batch)] + row.token)];
  return q_positions_[at(row.batch)] + row.token;
}

void Scenario::set_q(const Fill& value) {
  Values line(at(spec.key_dim));
  for_each_row([&](const Place& row) {
    for (int64_t d = 0; d < spec.key_dim; ++d) line[at(d)] = value(row, d);
    q.set(in_q(row), line);
  });
}

void Scenario::set_cache(Buffer& buffer, const Fill& value) const {
  Values line(at(buffer.extents().feature));
  for_each_place({static_cast<int64_t>(slots_.size()), spec.kv_heads, 1, 0},
                 [&](const Place& place) {
                   for (const auto& [position, slot] : slots_[at(place.batch)]) {
                     int64_t d = 0;
                     for (double& x : line) x = value({place.batch, place.head, position}, d++);
                     buffer.set({slot.page, place.head, slot.slot}, line);
                   }
                 });
}

void Scenario::set_dense(const Fill& value) {
  if (dense.extents().feature == 0) return;
  const bool boolean = spec.dense->format.dtype == DType::boolean;
  dense.set_all([](const Place&, int64_t) { return 0; });
  for_each_row([&](const Place& row) {
    const Place place = in_dense(row);
    Values line = dense.get(place);
    for (const auto& [position, slot] : slots_[at(row.batch)]) {
      const double x = value(row, position);
      line[at(slot.column)] = boolean ? static_cast<double>(x != minus_infinity) : x;
    }
    dense.set(place, line);
  });
}

fovea::Options Scenario::options() const {
  fovea::Options o;
  const bool has_positions = std::any_of(spec.sequences.begin(), spec.sequences.end(),
                                         [](const SequenceSpec& s) { return s.q_pos.has_value(); });
  if (kv_lens_.size() == 1) {
    o.kv_len = kv_lens_[0];
    o.q_pos = spec.sequences[0].q_pos;
  } else {
    o.kv_lens = kv_lens_;
    if (has_positions) o.q_positions = q_positions_;
  }
  if (!token_positions_.empty())
    o.q_pos.reset(), o.q_positions = {}, o.token_positions = token_positions_;
  if (spec.ragged) o.q_offsets = q_offsets_;
  o.scale = spec.scale;
  o.softcap = spec.softcap;
  o.precision = spec.precision;
  o.mask = to_mask(spec.mask);
  o.dense_mask = dense.view();
  if (spec.dense && spec.dense->block_map) {
    EXPECT_TRUE(block_map_.build(o.dense_mask).ok());
    o.block_map = &block_map_;
  }
  if (spec.selection) {
    o.selection = selection.view();
    o.selection_run = spec.selection->run;
    o.selection_window = spec.selection->window;
  }
  o.alibi_slopes = optional_floats(spec.alibi_slopes);
  o.mask_multipliers = optional_floats(spec.mask_multipliers);
  o.sinks = optional_floats(spec.sinks);
  o.lse = lse.view();
  o.weights = weights.view();
  o.relative_bias = relative_bias.view();
  o.key_mass = key_mass.view();
  return o;
}

fovea::KVCacheView<Scaled, Scaled> Scenario::cache() const {
  using fovea::Addressing;
  const int64_t width = static_cast<int64_t>(entries.size() / slots_.size());
  const Addressing modes[] = {{},
                              Addressing::ring(spec.mask.left + 1, spec.mask.pinned),
                              Addressing::paged(entries, width),
                              Addressing::paged_csr(entries, page_offsets),
                              Addressing::slot_positions(entries)};
  return {k.scaled(), v.scaled(), modes[static_cast<int>(spec.cache)]};
}

fovea::Plan Scenario::plan(const Engine& engine, const RunMode& mode) const {
  fovea::Plan made = fovea::detail::make_plan(engine.backend, q.scaled(), cache(), out.view(),
                                              options(), mode.workers, mode.phases);
  fovea::detail::contents_of(made).problem.visit_hidden |= mode.visit_hidden;
  return made;
}

int64_t Scenario::run(const Engine& engine, const RunMode& mode) {
  out.fill_bytes(0xff);
  for (Buffer* output : {&lse, &weights, &key_mass}) output->fill_bytes(0xff);
  fovea::Plan made = plan(engine, mode);
  EXPECT_STREQ(made.status().message(), "ok");
  int64_t pairs = 0;
  fovea::detail::contents_of(made).problem.pairs_computed = &pairs;
  std::vector<unsigned char> memory(made.workspace_size() + 1, 0xff);
  const fovea::Workspace workspace{memory.data() + 1, made.workspace_size()};
  for (int i = mode.workers - 1; i >= 0; --i) EXPECT_TRUE(made.run(i, workspace).ok());
  for (int i = mode.workers - 1; i >= 0 && mode.phases == fovea::Phases::two; --i) {
    EXPECT_TRUE(made.merge(i, workspace).ok());
  }
  return pairs;
}

void attend(const Engine& engine, const Scaled& q, const fovea::KVCacheView<Scaled, Scaled>& cache,
            const AnyView& out, const fovea::Options& options) {
  fovea::Plan plan =
      fovea::detail::make_plan(engine.backend, q, cache, out, options, 1, fovea::Phases::two);
  fovea::Serial serial;
  EXPECT_STREQ(plan.execute(serial).message(), "ok");
}

std::vector<Values> results(const Scenario& scenario, int64_t sequence) {
  std::vector<Values> rows;
  scenario.for_each_row([&](const Place& row) {
    if (sequence >= 0 && row.batch != sequence) return;
    rows.push_back(scenario.output(row));
    rows.back().push_back(scenario.output_lse(row));
  });
  return rows;
}

double wave(const Place& place, int64_t feature) {
  return std::sin(static_cast<double>(place.token * 37 + place.head * 11 + feature * feature));
}

void fill_with_waves(Scenario& scenario) {
  scenario.set_q(wave);
  scenario.set_k(wave);
  scenario.set_v(wave);
}

}  // namespace support
