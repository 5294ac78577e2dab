// The C API's functions, each of which calls the C++ one.
#include <cstdio>
#include <new>

#include "fovea/dispatch/c_types.hpp"

namespace fovea::detail::c_api {
namespace {

// From a fovea_executor, or null for the calling thread.
struct CallbackExecutor {
  explicit CallbackExecutor(const fovea_executor* given)
      : c(given != nullptr ? *given : fovea_executor{1, nullptr, nullptr, nullptr, 0}) {}

  fovea_executor c;
  Workspace workspace =
      c.workspace != nullptr ? Workspace{c.workspace, c.workspace_size} : own_workspace;

  int workers() const { return c.workers; }

  template <class Work>
  void run(const Work& work) const {
    if (c.run == nullptr) {
      for (int worker = 0; worker < c.workers; ++worker) work(worker);
      return;
    }
    c.run(
        c.context, c.workers,
        [](const void* job, int worker) { (*static_cast<const Work*>(job))(worker); }, &work);
  }
};

bool check_call(Status& status, const fovea_tensor* q, const fovea_cache* cache,
                const fovea_view* out, const fovea_options* options) {
  return check_given(status, "q", q) && check_cache(status, cache) &&
         check_given(status, "out", out) && check_given(status, "options", options) &&
         check_choice(status, "options.mask", options->mask, FOVEA_MASK_CHUNKED) &&
         check_choice(status, "options.kernel", options->kernel, FOVEA_DECODE);
}

Plan plan_for(const fovea_tensor& q, const fovea_cache& cache, const fovea_view& out,
              const fovea_options& c, int workers) {
  const auto plan = [&](auto kernel) {
    const Options options = to_options(c, detail::lower(to_view(q.values)).extent.head);
    return make_plan<decltype(kernel)>(to_scaled(q), to_cache(cache), to_view(out), options,
                                       workers);
  };
  switch (c.kernel) {
    case FOVEA_FLASH: return plan(kernel::Flash{});
    case FOVEA_DECODE: return plan(kernel::Decode{});
    default: return plan(kernel::Auto{});
  }
}

}  // namespace
}  // namespace fovea::detail::c_api

using namespace fovea;                 // NOLINT(google-build-using-namespace)
using namespace fovea::detail::c_api;  // NOLINT(google-build-using-namespace)

fovea_format fovea_format_info(int dtype) {
  const FormatInfo f = format_info(static_cast<DType>(dtype));
  return {f.name, f.block_values, f.block_bytes, f.for_caches, f.token_scales};
}

fovea_view fovea_packed_view(const void* data, int dtype, int layout, int64_t extent0,
                             int64_t extent1, int64_t extent2, int64_t extent3) {
  const Dims strides = detail::packed_strides({extent0, extent1, extent2, extent3});
  return {data,
          dtype,
          layout,
          {extent0, extent1, extent2, extent3},
          {strides[0], strides[1], strides[2], strides[3]}};
}

fovea_status fovea_attention(const fovea_tensor* q, const fovea_cache* cache, const fovea_view* out,
                             const fovea_options* options, const fovea_executor* executor) {
  Status status;
  if (!check_call(status, q, cache, out, options)) return to_c(status);
  const CallbackExecutor threads(executor);
  return to_c(
      plan_for(*q, *cache, *out, *options, threads.workers()).execute(threads, threads.workspace));
}

fovea_status fovea_describe(const fovea_tensor* q, const fovea_cache* cache, const fovea_view* out,
                            const fovea_options* options, int64_t sequence, char* text,
                            size_t size) {
  Status status;
  if (!check_call(status, q, cache, out, options) || !check_given(status, "text", text))
    return to_c(status);
  const Plan plan = plan_for(*q, *cache, *out, *options, 1);
  if (plan.status().ok()) (void)std::snprintf(text, size, "%s", describe(plan, sequence).text);
  return to_c(plan.status());
}

fovea_status fovea_select_keys(const fovea_tensor* q, const fovea_view* weights,
                               const fovea_cache* keys, const fovea_view* selection,
                               const fovea_indexer_options* options,
                               const fovea_executor* executor) {
  Status status;
  if (!check_given(status, "q", q) || !check_given(status, "weights", weights) ||
      !check_cache(status, keys) || !check_given(status, "options", options))
    return to_c(status);
  const auto cache = to_cache(*keys);
  auto given = with_lengths<IndexerOptions>(*options);
  given.scores = to_optional(options->scores);
  if (!given.scores.given() && !check_given(status, "selection", selection)) return to_c(status);
  const AnyView chosen = selection != nullptr ? to_optional(*selection) : AnyView{};
  given.addressing = cache.addressing;
  const CallbackExecutor threads(executor);
  return to_c(select_keys(to_scaled(*q), to_view(*weights), cache.k, chosen, given, threads,
                          threads.workspace));
}

fovea_status fovea_linear_attention(const fovea_view* q, const fovea_view* k, const fovea_view* v,
                                    const fovea_view* state, const fovea_view* out,
                                    const fovea_linear_options* options,
                                    const fovea_executor* executor) {
  Status status;
  if (!check_given(status, "q", q) || !check_given(status, "k", k) ||
      !check_given(status, "v", v) || !check_given(status, "state", state) ||
      !check_given(status, "out", out) || !check_given(status, "options", options))
    return to_c(status);
  LinearOptions o;
  o.log_decay = to_optional(options->log_decay);
  o.beta = to_optional(options->beta);
  if (options->has_scale) o.scale = options->scale;
  o.normalize_qk = options->normalize_qk;
  o.head_order = static_cast<HeadOrder>(options->head_order);
  o.q_offsets = to_optional(options->q_offsets);
  o.state_indices = to_optional(options->state_indices);
  o.snapshots = to_optional(options->snapshots);
  o.initial_state = to_optional(options->initial_state);
  const CallbackExecutor threads(executor);
  return to_c(linear_attention(to_view(*q), to_view(*k), to_view(*v), to_view(*state),
                               to_view(*out), o, threads, threads.workspace));
}

fovea_status fovea_causal_conv(const fovea_view* x, const fovea_view* weights,
                               const fovea_view* state, const fovea_view* out,
                               const fovea_conv_options* options, const fovea_executor* executor) {
  Status status;
  if (!check_given(status, "x", x) || !check_given(status, "weights", weights) ||
      !check_given(status, "state", state) || !check_given(status, "out", out) ||
      !check_given(status, "options", options))
    return to_c(status);
  ConvOptions o;
  o.bias = to_optional(options->bias);
  o.silu = options->silu;
  if (options->dilation != 0) o.dilation = options->dilation;
  o.q_offsets = to_optional(options->q_offsets);
  o.state_indices = to_optional(options->state_indices);
  const CallbackExecutor threads(executor);
  return to_c(causal_conv(to_view(*x), to_view(*weights), to_view(*state), to_view(*out), o,
                          threads, threads.workspace));
}

fovea_status fovea_append(const fovea_cache* cache, const fovea_tensor* k, const fovea_tensor* v,
                          const fovea_destination* where) {
  Status status;
  if (check_cache(status, cache) && check_given(status, "k", k) && check_given(status, "v", v) &&
      check_destination(status, where))
    status = append(to_cache(*cache), to_scaled(*k), to_scaled(*v), to_destination(*where),
                    static_cast<Overflow>(where->overflow));
  return to_c(status);
}

fovea_status fovea_append_tensor(const fovea_cache* cache, const fovea_tensor* source,
                                 const fovea_destination* where) {
  Status status;
  if (check_cache(status, cache) && check_given(status, "source", source) &&
      check_destination(status, where))
    status = append(to_scaled(cache->k), to_scaled(*source), to_destination(*where),
                    to_cache(*cache).addressing, static_cast<Overflow>(where->overflow));
  return to_c(status);
}

fovea_status fovea_copy_slots(const fovea_cache* cache, const fovea_indices* sources,
                              const fovea_indices* targets) {
  Status status;
  if (!check_given(status, "cache", cache) || !check_given(status, "sources", sources) ||
      !check_given(status, "targets", targets))
    return to_c(status);
  const fovea_tensor& v = to_optional(cache->v.values).given() ? cache->v : cache->k;
  return to_c(copy_slots(KVCacheView{to_scaled(cache->k), to_scaled(v)}, to_indices(*sources),
                         to_indices(*targets)));
}

fovea_status fovea_merge(const fovea_view* out, const fovea_view* lse, const fovea_view* other,
                         const fovea_view* other_lse) {
  Status status;
  if (check_given(status, "out", out) && check_given(status, "lse", lse) &&
      check_given(status, "other", other) && check_given(status, "other_lse", other_lse)) {
    const Partial total{to_view(*out), to_view(*lse)};
    status = merge(total, {to_view(*other), to_view(*other_lse)}, total);
  }
  return to_c(status);
}

fovea_status fovea_block_map_build(fovea_block_map** map, const fovea_view* dense_mask) {
  Status status;
  if (!check_given(status, "map", map) || !check_given(status, "dense_mask", dense_mask))
    return to_c(status);
  if (*map == nullptr) *map = new (std::nothrow) fovea_block_map;
  if (*map != nullptr) return to_c((*map)->build(to_view(*dense_mask)));
  detail::refuse(status, StatusCode::out_of_memory, "could not allocate a block map");
  return to_c(status);
}

void fovea_block_map_free(fovea_block_map* map) { delete map; }

size_t fovea_max_workspace_size(int64_t q_heads, int64_t kv_heads, int64_t key_dim,
                                int64_t value_dim, int64_t max_q_len, int64_t max_kv_len,
                                int workers) {
  return max_workspace_size({q_heads, kv_heads, key_dim, value_dim, max_q_len, max_kv_len},
                            workers);
}

size_t fovea_max_indexer_workspace_size(int64_t q_heads, int64_t key_heads, int64_t key_dim,
                                        int64_t max_q_len, int64_t max_kv_len, int workers) {
  return max_indexer_workspace_size({q_heads, key_heads, key_dim, 0, max_q_len, max_kv_len},
                                    workers);
}

size_t fovea_max_linear_workspace_size(int64_t key_dim, int64_t value_dim, int workers) {
  return max_linear_workspace_size(key_dim, value_dim, workers);
}

const char* fovea_isa_name() { return isa_name(); }

fovea_status fovea_cap_isa(const char* name) { return to_c(cap_isa(name)); }
