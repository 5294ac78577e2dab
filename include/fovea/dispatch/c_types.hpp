// The C API's structs and constants as their C++ twins, and the checks that come first.
#pragma once

#include <cstdio>
#include <initializer_list>
#include <utility>

#include "fovea/fovea.h"
#include "fovea/fovea.hpp"

/// @cond
struct fovea_block_map : fovea::BlockMap {};
/// @endcond

namespace fovea::detail::c_api {

using Scaled = ScaledView<AnyView>;

// Whether C's constants have the values of their twins.
template <class Enum>
constexpr bool pinned(std::initializer_list<std::pair<int, Enum>> twins) {
  bool same = true;
  for (const auto& [c, twin] : twins) same = same && c == static_cast<int>(twin);
  return same;
}

static_assert(pinned<DType>({{FOVEA_F32, DType::f32},
                             {FOVEA_F16, DType::f16},
                             {FOVEA_BF16, DType::bf16},
                             {FOVEA_Q8_0, DType::q8_0},
                             {FOVEA_Q4_0, DType::q4_0},
                             {FOVEA_I8, DType::i8},
                             {FOVEA_BOOLEAN, DType::boolean},
                             {FOVEA_I32, DType::i32},
                             {FOVEA_I64, DType::i64},
                             {FOVEA_Q4_1, DType::q4_1},
                             {FOVEA_Q5_0, DType::q5_0},
                             {FOVEA_Q5_1, DType::q5_1},
                             {FOVEA_IQ4_NL, DType::iq4_nl},
                             {FOVEA_FP8_E4M3, DType::fp8_e4m3}}) &&
              FOVEA_FP8_E4M3 + 1 == dtype_count);
static_assert(pinned<Layout>(
    {{FOVEA_BSHD, Layout::BSHD}, {FOVEA_BHSD, Layout::BHSD}, {FOVEA_BHDS, Layout::BHDS}}));
static_assert(pinned<Precision>({{FOVEA_EXACT, Precision::exact}, {FOVEA_FAST, Precision::fast}}));
static_assert(pinned<Overflow>({{FOVEA_REFUSE, Overflow::refuse},
                                {FOVEA_SATURATE, Overflow::saturate}}));
static_assert(pinned<HeadOrder>({{FOVEA_GROUPED, HeadOrder::grouped},
                                 {FOVEA_TILED, HeadOrder::tiled}}));

inline fovea_status to_c(const Status& status) {
  fovea_status result{static_cast<int>(status.code()), {}};
  (void)std::snprintf(result.message, sizeof result.message, "%s", status.message());
  return result;
}

template <class T>
bool check_given(Status& status, const char* what, const T* pointer) {
  return pointer != nullptr ||
         refuse(status, StatusCode::null_pointer, "%s is null; expected a struct", what);
}

inline bool check_choice(Status& status, const char* what, int value, int last) {
  return (value >= 0 && value <= last) ||
         refuse(status, StatusCode::bad_option, "%s is %lld; expected 0 to %lld", what, value,
                last);
}

inline AnyView to_view(const fovea_view& v) {
  const auto dims = [](const int64_t* x) { return Dims{x[0], x[1], x[2], x[3]}; };
  return {const_cast<void*>(v.data), static_cast<DType>(v.dtype), static_cast<Layout>(v.layout),
          dims(v.extents), dims(v.strides)};
}

inline AnyView to_optional(const fovea_view& v) {
  const bool has_extents = (v.extents[0] | v.extents[1] | v.extents[2] | v.extents[3]) != 0;
  return v.data != nullptr || has_extents ? to_view(v) : AnyView{};
}

inline Scaled to_scaled(const fovea_tensor& t) {
  return {to_view(t.values), to_optional(t.scales), to_optional(t.zero_points)};
}

inline Indices to_indices(const fovea_indices& x) {
  if (x.is_int64) return {static_cast<const int64_t*>(x.data), x.size};
  return {static_cast<const int32_t*>(x.data), x.size};
}

inline Indices to_optional(const fovea_indices& x) {
  return x.data == nullptr && x.size == 0 ? Indices{} : to_indices(x);
}

inline bool check_cache(Status& status, const fovea_cache* cache) {
  return check_given(status, "cache", cache) &&
         check_choice(status, "cache.addressing", cache->addressing, FOVEA_SLOT_POSITIONS);
}

inline Addressing to_addressing(const fovea_cache& c) {
  const Indices entries = to_indices(c.entries);
  switch (c.addressing) {
    case FOVEA_RING: return Addressing::ring(c.ring_window, c.ring_pinned);
    case FOVEA_PAGED: return Addressing::paged(entries, c.table_width);
    case FOVEA_PAGED_CSR: return Addressing::paged_csr(entries, to_indices(c.page_offsets));
    case FOVEA_SLOT_POSITIONS: return Addressing::slot_positions(entries);
    default: return {};
  }
}

inline KVCacheView<Scaled, Scaled> to_cache(const fovea_cache& c) {
  return {to_scaled(c.k), to_scaled(c.v), to_addressing(c)};
}

inline bool has_positions(const fovea_destination& where) {
  return to_optional(where.positions).given() || to_optional(where.offsets).given();
}

inline bool check_destination(Status& status, const fovea_destination* where) {
  return check_given(status, "where", where) &&
         (!to_optional(where->slots).given() || !has_positions(*where) ||
          refuse(status, StatusCode::bad_option,
                 "where has both slots and positions; expected one of them"));
}

inline Destination to_destination(const fovea_destination& where) {
  if (const Indices slots = to_optional(where.slots); slots.given())
    return Destination::slots(slots);
  if (!has_positions(where)) return where.position;
  return Destination::positions(to_optional(where.positions), to_optional(where.offsets));
}

// What the options of attention and of the indexer share.
template <class To, class From>
To with_lengths(const From& c) {
  To o;
  if (c.has_kv_len) o.kv_len = c.kv_len;
  if (c.has_q_pos) o.q_pos = c.q_pos;
  o.kv_lens = to_optional(c.kv_lens);
  o.q_positions = to_optional(c.q_positions);
  o.q_offsets = to_optional(c.q_offsets);
  o.precision = static_cast<Precision>(c.precision);
  return o;
}

inline Mask to_mask(const fovea_options& c) {
  switch (c.mask) {
    case FOVEA_MASK_CAUSAL: return Mask::causal();
    case FOVEA_MASK_WINDOW: return Mask::window(c.left, c.right);
    case FOVEA_MASK_CHUNKED: return Mask::chunked(c.chunk);
    default: return Mask::none();
  }
}

inline Options to_options(const fovea_options& c, int64_t heads) {
  const auto per_head = [&](const float* x) { return x == nullptr ? Floats{} : Floats{x, heads}; };
  auto o = with_lengths<Options>(c);
  if (c.has_scale) o.scale = c.scale;
  o.softcap = c.softcap;
  o.mask = to_mask(c).with_prefix(c.prefix).with_pinned(c.pinned);
  o.dense_mask = to_optional(c.dense_mask);
  o.block_map = c.block_map;
  o.selection = to_optional(c.selection);
  if (c.selection_run != 0) o.selection_run = c.selection_run;
  o.selection_window = c.selection_window;
  o.alibi_slopes = per_head(c.alibi_slopes);
  o.mask_multipliers = per_head(c.mask_multipliers);
  o.sinks = per_head(c.sinks);
  o.lse = to_optional(c.lse);
  o.token_positions = to_optional(c.token_positions);
  o.relative_bias = to_optional(c.relative_bias);
  o.key_mass = to_optional(c.key_mass);
  o.weights = to_optional(c.weights);
  return o;
}

}  // namespace fovea::detail::c_api
