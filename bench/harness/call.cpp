#include "harness/call.hpp"

#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <iterator>
#include <map>
#include <numeric>
#include <random>

#include "fovea/api/describe.hpp"
#include "fovea/api/format_info.hpp"
#include "harness/pool.hpp"
#include "harness/table.hpp"

DEFINE_string(types, "", "Comma-separated cache types, such as f16,q8_0, or all");

DEFINE_string(precision, "",
              "exact or fast. Default: exact, but fast for the quantized formats of a verdict");

namespace bench {
namespace {

using fovea::AnyView;
using fovea::DType;
using fovea::Layout;
using fovea::detail::bytes_of;
using reference::Place;

constexpr int64_t page_size = 16;
constexpr int checked_rows = 64;
constexpr float tensor_scale = 0.75F;  // of fp8

// Shared by all cases, so that none finds its cache warm from the one before.
int64_t rotation = 0;

}  // namespace

class Call {
 public:
  explicit Call(const Case& description) : c_(description), w_(c_.shape) {
    if (c_.storage == Storage::paged) {
      pages_.resize(static_cast<std::size_t>((w_.kv_len + page_size - 1) / page_size));
      std::iota(pages_.begin(), pages_.end(), 0);
      std::shuffle(pages_.begin(), pages_.end(), std::mt19937(1));
    }
    // The keys that a ring holds start a third of the way round it, unless earlier keys would then
    // show.
    const bool full_window = w_.window > 0 && w_.end_key(0) >= w_.window;
    if (c_.storage == Storage::ring && full_window) shift_ = w_.slots() + w_.slots() / 3;
    options_.kv_len = w_.kv_len + shift_;
    options_.precision = c_.precision;
    if (c_.dense_fill) {
      make_dense_mask();
    } else if (w_.causal) {
      options_.mask = fovea::Mask::sliding_window(w_.window > 0 ? w_.window : w_.kv_len);
    }
    const double used =
        static_cast<double>(w_.batch * w_.keys_read()) * bytes_per_token(w_, c_.dtype);
    // A call that reuses each key 256 times is bound by arithmetic wherever its cache is.
    const bool few_queries = w_.q_len * w_.q_heads < 256 * w_.kv_heads;
    const double wanted = few_queries ? std::ceil(rotation_bytes / used) : 1;
    // A mostly unused cache would need too much memory: its copies stop at 1 GiB.
    const int64_t most = 4 * rotation_bytes / bytes_of(c_.dtype, 2 * elements());
    copies_ = std::max<int64_t>(std::min(static_cast<int64_t>(wanted), most), 1);
    if (w_.selected > 0) select_at_random(static_cast<int64_t>(wanted));
  }

  const Case& description() const { return c_; }

  Cache next_cache() const {
    const int64_t copy = ++rotation % copies_;
    fovea::Addressing addressing;
    if (c_.storage == Storage::ring)
      addressing = fovea::Addressing::ring(w_.window > 0 ? w_.window : w_.kv_len);
    if (c_.storage == Storage::paged)
      addressing = fovea::Addressing::paged(pages_, static_cast<int64_t>(pages_.size()));
    return {tensor(c_.k, 2 * copy, w_.head_dim),
            tensor(c_.v, w_.latent_dim > 0 ? 2 * copy : 2 * copy + 1, w_.value_dim()), addressing};
  }

  fovea::Plan plan(const Cache& cache) const {
    fovea::Options options = options_;
    if (w_.selected > 0) options.selection = selection();
    return fovea::detail::make_plan(c_.kernel.backend, queries(), cache, output(), options,
                                    executor().workers(), fovea::Phases::two);
  }

  // What fovea::attention does, the allocation of its workspace included.
  void attend(const Cache& cache) const {
    fovea::Plan made = plan(cache);
    fovea::detail::contents_of(made).problem.visit_hidden = c_.visit_hidden;
    Executor threads = executor();
    require(made.execute(threads));
  }

  void write(const Cache& cache, const AnyView& k, const AnyView& v, int64_t position) const {
    require(w_.latent_dim > 0 ? append_one(cache.k, k, position)
                              : append_both(cache, k, v, position));
  }

  // The call's own tokens.
  void append(const Cache& cache) const {
    const int64_t count = std::min(w_.q_len, w_.kv_len);
    const auto source = [&](int64_t dim) {
      return fovea::view<fovea::BSHD>(inputs(), {w_.batch, count, w_.kv_heads, dim});
    };
    write(cache, source(w_.head_dim), source(w_.value_dim()), *options_.kv_len - count);
  }

  void check() const {
    static int checked = 0;
    if (checked++ == 0) std::cerr << "checking each case against the reference ";
    show_progress();
    const Cache cache = next_cache();
    attend(cache);
    const double error = error_against(cache);
    if (!(error <= (c_.precision == fovea::Precision::fast ? 2e-2 : 1e-5)))
      fail(c_.name() + format(" is wrong: relative error %g", error));
  }

  // Of seeded rows of the last output, against the reference on `cache`.
  double error_against(const Cache& cache) const {
    std::mt19937 random(7);
    const auto below = [&](int64_t n) {
      return std::uniform_int_distribution<int64_t>(0, n - 1)(random);
    };
    // Grouped by KV head, so that each is decoded once.
    std::map<int64_t, std::vector<Place>> rows;
    const int64_t batch = below(w_.batch);
    for (int i = 0; i < checked_rows; ++i) {
      const Place row{batch, below(w_.q_heads), below(w_.q_len)};
      rows[row.head / (w_.q_heads / w_.kv_heads)].push_back(row);
    }
    reference::Error error;
    for (const auto& [kv_head, places] : rows) {
      std::map<int64_t, reference::Key> keys;
      for (const Place& row : places)
        error.add(reference::read_row(output(), row), expected(cache, kv_head, row, keys));
    }
    return error.relative();
  }

 private:
  int64_t cache_batch() const {
    return pages_.empty() ? w_.batch : static_cast<int64_t>(pages_.size());
  }
  int64_t cache_slots() const { return pages_.empty() ? w_.slots() : page_size; }
  int64_t cache_rows() const { return cache_batch() * w_.kv_heads * cache_slots(); }
  int64_t elements() const { return cache_rows() * w_.head_dim; }

  // A latent V is the first `dim` features of K.
  Scaled tensor(Layout layout, int64_t index, int64_t dim) const {
    const auto extents = [&](int64_t features) {
      return reference::in_layout(layout, cache_batch(), w_.kv_heads, cache_slots(), features);
    };
    const int64_t bytes = bytes_of(c_.dtype, elements());
    const AnyView codes = fovea::view(
        pool_of(c_.dtype, 2 * copies_ * bytes) + index * bytes, c_.dtype, layout, extents(dim),
        fovea::detail::packed_strides(extents(w_.latent_dim > 0 ? w_.head_dim : dim)));
    if (c_.dtype == DType::fp8_e4m3)
      return {codes, fovea::view<fovea::BHSD>(&tensor_scale, {1, 1, 1, 1})};
    if (c_.dtype != DType::i8) return {codes, {}};
    const int64_t all = 2 * copies_ * cache_rows();
    return {codes,
            fovea::view(pool_of_scales(all) + index * cache_rows(), DType::f32, layout, extents(1)),
            fovea::view(pool_of_zero_points(all) + index * cache_rows(), DType::i8, layout,
                        extents(1))};
  }

  float* inputs() const { return pool_of_inputs(w_.batch * w_.q_len * w_.q_heads * w_.head_dim); }

  AnyView queries() const {
    return fovea::view<fovea::BSHD>(inputs(), {w_.batch, w_.q_len, w_.q_heads, w_.head_dim});
  }

  AnyView output() const {
    return fovea::view<fovea::BSHD>(pool_of_outputs(w_.batch * w_.q_len * w_.q_heads * w_.head_dim),
                                    {w_.batch, w_.q_len, w_.q_heads, w_.value_dim()});
  }

  // Each is in no order. Calls take them in turn, so that none finds its keys in the CPU's caches.
  void select_at_random(int64_t count) {
    options_.selection_run = w_.run;
    std::vector<std::int32_t> runs(static_cast<std::size_t>(w_.end_key(0) / w_.run));
    std::iota(runs.begin(), runs.end(), 0);
    std::mt19937 random(3);
    selections_.resize(static_cast<std::size_t>(count));
    for (auto& entries : selections_) {
      for (int64_t i = 0; i < w_.q_len; ++i) {
        std::sample(runs.begin(), runs.end(), std::back_inserter(entries), w_.selected / w_.run,
                    random);
        std::shuffle(entries.end() - static_cast<int>(w_.selected / w_.run), entries.end(), random);
      }
    }
  }

  AnyView selection() const {
    const auto& entries = selections_[static_cast<std::size_t>(rotation) % selections_.size()];
    return fovea::view<fovea::BHSD>(entries.data(), {1, 1, w_.q_len, w_.selected / w_.run});
  }

  Place locate(const Place& key) const {
    if (pages_.empty()) return {key.batch, key.head, (key.token + shift_) % w_.slots()};
    return {pages_[static_cast<std::size_t>(key.token / page_size)], key.head,
            key.token % page_size};
  }

  float bias(int64_t query, int64_t key) const {
    const bool visible = key >= w_.first_key(query) && key < w_.end_key(query);
    return visible ? 0 : c_.dense_fill.value_or(-fovea::detail::infinity);
  }

  std::vector<int64_t> keys_of(int64_t query) const {
    std::vector<int64_t> keys;
    for (int64_t j = 0; w_.selected == 0 && j < w_.kv_len; ++j) {
      if (!std::isinf(bias(query, j))) keys.push_back(j);
    }
    if (w_.selected == 0) return keys;
    for (const double entry : reference::read_row(selection(), {0, 0, query})) {
      for (int64_t i = 0; i < w_.run; ++i) keys.push_back(static_cast<int64_t>(entry) * w_.run + i);
    }
    return keys;
  }

  // `decoded` keeps the head's keys from row to row.
  reference::Values expected(const Cache& cache, int64_t kv_head, const Place& row,
                             std::map<int64_t, reference::Key>& decoded) const {
    std::vector<const reference::Key*> seen;
    reference::Values biases;
    for (const int64_t j : keys_of(row.token)) {
      const Place slot = locate({row.batch, kv_head, j});
      reference::Key& key = decoded[j];
      if (key.k.empty())
        key = {reference::read_row(cache.k, slot), reference::read_row(cache.v, slot)};
      seen.push_back(&key);
      biases.push_back(bias(row.token, j));
    }
    return reference::attend(reference::read_row(queries(), row), seen, biases, w_.value_dim(),
                             {1 / std::sqrt(w_.head_dim), 0, {}})
        .out;
  }

  void make_dense_mask() {
    for (int64_t i = 0; i < w_.q_len * w_.kv_len; ++i)
      dense_.push_back(bias(i / w_.kv_len, i % w_.kv_len));
    options_.dense_mask = fovea::view<fovea::BHSD>(dense_.data(), {1, 1, w_.q_len, w_.kv_len});
    require(block_map_.build(options_.dense_mask));
    options_.block_map = &block_map_;
  }

  Case c_;
  const Workload& w_;
  fovea::Options options_;
  std::vector<std::int32_t> pages_;
  std::vector<float> dense_;
  std::vector<std::vector<std::int32_t>> selections_;
  fovea::BlockMap block_map_;
  int64_t shift_ = 0;
  int64_t copies_ = 1;
};

std::string Case::name() const {
  constexpr const char* storages[] = {"", "/ring", "/paged"};
  return shape.name + format("/%s/K:%s/V:%s/", fovea::name(dtype), fovea::name(k), fovea::name(v)) +
         kernel.name + storages[static_cast<int>(storage)] + (visit_hidden ? "/no-skip" : "") +
         (dense_fill ? format("/dense:%g", *dense_fill) : "") +
         (precision == fovea::Precision::fast ? "/fast" : "");
}

double Case::floor(const Machine& machine) const {
  return machine.floor(
      precision == fovea::Precision::fast ? 0 : shape.flops(),
      static_cast<double>(shape.batch * shape.keys_read()) * bytes_per_token(shape, dtype));
}

const char* name(fovea::Precision precision) {
  return precision == fovea::Precision::fast ? "fast" : "exact";
}

fovea::Precision chosen_precision(fovea::Precision fallback) {
  if (!given("precision")) return fallback;
  if (FLAGS_precision == "exact") return fovea::Precision::exact;
  if (FLAGS_precision != "fast")
    fail("--precision is '" + FLAGS_precision + "'; expected exact or fast");
  return fovea::Precision::fast;
}

std::vector<DType> chosen_types(const std::string& fallback) {
  std::map<std::string, DType> all;
  std::string known;
  std::string every;
  auto formats = fovea::cache_formats();
  std::stable_sort(formats.begin(), formats.end(), [](const auto& a, const auto& b) {
    return a.block_bytes * b.block_values > b.block_bytes * a.block_values;  // the widest first
  });
  for (const fovea::FormatInfo& type : formats) {
    all[type.name] = type.dtype;
    known += std::string(" ") + type.name;
    every += (every.empty() ? "" : ",") + std::string(type.name);
  }
  std::vector<DType> types;
  const std::string& chosen = FLAGS_types.empty() ? fallback : FLAGS_types;
  for (const std::string& name : split_at_commas(chosen == "all" ? every : chosen)) {
    if (all.count(name) == 0)
      fail(format("--types has '%s'; expected one of:%s", name.c_str(), known.c_str()));
    if (std::count(types.begin(), types.end(), all.at(name)) == 0) types.push_back(all.at(name));
  }
  return types;
}

double bytes_per_token(const Workload& shape, DType dtype) {
  const int64_t sides = dtype == DType::i8 ? 5 : 0;
  const auto row = [&](int64_t dim) { return bytes_of(dtype, dim) + sides; };
  return static_cast<double>(
      shape.kv_heads * (row(shape.head_dim) + (shape.latent_dim > 0 ? 0 : row(shape.value_dim()))));
}

double format_error(const Workload& shape, DType dtype, fovea::Precision precision) {
  Case description{shape, dtype};
  description.precision = precision;
  if (shape.selected >= shape.kv_len) description.shape.selected = 0;
  const Call rounded(description);
  const Cache original = Call({description.shape, DType::f32}).next_cache();
  const Cache stored = dtype == DType::f32 ? original : rounded.next_cache();
  if (dtype != DType::f32) rounded.write(stored, original.k.codes, original.v.codes, 0);
  rounded.attend(stored);
  return rounded.error_against(original);
}

std::function<void()> checked_step(const Case& description, bool appends) {
  const auto call = std::make_shared<Call>(description);
  call->check();
  return [call, appends] {
    const Cache cache = call->next_cache();
    if (appends) call->append(cache);
    call->attend(cache);
  };
}

Measurement::Measurement(const Case& description)
    : call_(std::make_shared<Call>(description)),
      timing_(description.name(), [call = call_] { call->attend(call->next_cache()); }) {
  call_->check();
}

const Case& Measurement::description() const { return call_->description(); }

std::string Measurement::runs() const {
  return fovea::describe(call_->plan(call_->next_cache())).text;
}

std::string Measurement::share(const Machine& machine) const {
  const Case& c = call_->description();
  return c.precision == fovea::Precision::fast ? "fast"
                                               : share_of_limit(c.floor(machine), seconds());
}

std::string Measurement::summary(const Machine& machine) const {
  return milliseconds(seconds()) + " (" + share(machine) + ")";
}

Timing Measurement::time_append() const {
  return {call_->description().name() + "/append",
          [call = call_] { call->append(call->next_cache()); }};
}

Timing Measurement::time_planning() const {
  return {call_->description().name() + "/plan", [call = call_] {
            const fovea::Plan plan = call->plan(call->next_cache());
            require(plan.status());
          }};
}

std::size_t Measurement::scratch_per_worker() const {
  return call_->plan(call_->next_cache()).workspace_size() /
         static_cast<std::size_t>(executor().workers());
}

}  // namespace bench
