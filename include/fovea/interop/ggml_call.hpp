// The arguments of ggml's attention, as a plan. Shapes are in ggml's order, innermost first.
#pragma once

#include "fovea/core/enter.inc"

#include "fovea/fovea.hpp"
#include "fovea/interop/ggml_views.hpp"

namespace fovea {
namespace ggml {

/// The arguments of attention, as those of `ggml_flash_attn_ext`. Shapes are innermost first.
struct Arguments {
  ggml_tensor* q = nullptr;  ///< The queries, `[Dk, Sq, Hq, B]`.
  ggml_tensor* k = nullptr;  ///< The keys, `[Dk, keys, Hkv, B]`.
  /// The values, `[Dv, keys, Hkv, B]`, or with #v_transposed `[keys, Dv, Hkv, B]`.
  ggml_tensor* v = nullptr;
  /// Optional, and added to the scores: f16 or f32 `[keys, Sq or more, Hq or 1, B or 1]`.
  ggml_tensor* mask = nullptr;
  float scale = 1,   ///< The factor of each dot product. The default is not that of Options.
      max_bias = 0,  ///< If positive, each head multiplies #mask by ggml's ALiBi slope for it.
      softcap = 0;   ///< As Options::softcap: 0 is off.
  ggml_tensor* sinks = nullptr;  ///< Optional, as Options::sinks: contiguous f32 `[Hq]`.
  bool v_transposed = false;     ///< Whether the innermost axis of #v is the keys.
  /// Optional, as in `ggml_flash_attn_ext_rows`: the row of #k and #v for each key. It is
  /// contiguous int32 `[keys, B]`, and needs a #mask and values that are not transposed.
  ggml_tensor* kv_rows = nullptr;
  /// As Options::precision.
  Precision precision = Precision::exact;
  /// Optional, as Options::selection. The mask applies too.
  AnyView selection = {};
};

}  // namespace ggml

namespace detail::FOVEA_ABI {

// In the order of the sources of GGML_OP_FLASH_ATTN_EXT.
inline std::array<ggml_tensor**, 6> tensors_of(ggml::Arguments& a) {
  return {&a.q, &a.k, &a.v, &a.mask, &a.sinks, &a.kv_rows};
}

}  // namespace detail::FOVEA_ABI

namespace ggml {
inline namespace FOVEA_ABI {

/// Arguments as a Plan, for a back end of the engine's own. It owns the arrays that the plan points
/// to, so it must outlive the plan's runs.
class Call {
 public:
  /// Checks the arguments and makes the plan, with `workers` and `phases` as in make_plan().
  ///
  /// `out` is packed f32 `[Dv, Hq, Sq, B]`. If it is null, this only checks the call and sizes its
  /// workspace, so the tensors need no memory yet. `map` is optional, built from mask_of().
  Call(Arguments arguments, void* out, int workers, Phases phases, const BlockMap* map = nullptr)
      : slopes_(arguments.max_bias > 0 && arguments.q != nullptr ? 4 * count(arguments.q->ne[2])
                                                                 : 1),
        pages_(arguments.kv_rows != nullptr ? 4 * count(ggml_nelements(arguments.kv_rows)) : 1) {
    if (!check(detail::contents_of(plan_).status, arguments)) return;
    const bool trial = out == nullptr;
    ggml_tensor placed[6];
    ggml_tensor* copy = placed;
    for (ggml_tensor** tensor : detail::tensors_of(arguments)) {
      if (*tensor == nullptr || !trial) continue;
      *copy = **tensor;
      copy->data = nowhere(1);
      *tensor = copy++;
    }
    const Arguments& a = arguments;
    output_ = {a.q->ne[3], a.q->ne[1], a.q->ne[2], a.v->ne[a.v_transposed ? 1 : 0]};
    Options options;
    options.kv_len = a.kv_rows != nullptr ? a.kv_rows->ne[0] : a.k->ne[1];
    options.scale = a.scale;
    options.softcap = a.softcap;
    options.precision = a.precision;
    options.dense_mask = mask_of(a);
    options.block_map = map;
    options.selection = a.selection;
    if (a.max_bias > 0 && a.mask != nullptr) options.mask_multipliers = slopes(a);
    if (a.sinks != nullptr) options.sinks = {static_cast<float*>(a.sinks->data), a.sinks->ne[0]};
    plan_ =
        make_plan(view_of(a.q, Layout::BHSD), cache_of(a, trial),
                  view<BSHD>(static_cast<float*>(trial ? nowhere(UINTPTR_MAX / 4) : out), output_),
                  options, workers, phases);
  }

  /// The plan, whose status is the call's.
  const Plan& plan() const { return plan_; }
  /// The output's extents in the layout BSHD, which is outermost first: `B, Sq, Hq, Dv`.
  const Dims& output_extents() const { return output_; }

  /// A view of the mask without the rows that pad it, or "not given" if there is no mask.
  static AnyView mask_of(const Arguments& a) {
    const AnyView mask = view_of(a.mask, Layout::BHSD);
    if (!mask.given()) return mask;
    const Dims& n = mask.extents();
    return view(mask.data(), mask.dtype(), mask.layout(),
                {n[0], n[1], detail::min(n[2], a.q->ne[1]), n[3]}, mask.strides());
  }

 private:
  static std::size_t count(std::int64_t n) { return static_cast<std::size_t>(n) + 1; }

  // An address that the checks accept, and that is never read.
  static void* nowhere(std::uintptr_t place) {
    return reinterpret_cast<void*>((place + 63) / 64 * 64);  // NOLINT(performance-no-int-to-ptr)
  }

  bool check(Status& status, const Arguments& a) const {
    const auto packed = [](const ggml_tensor* t, ggml_type type) {
      return t == nullptr || (t->type == type && ggml_is_contiguous(t));
    };
    if (a.q == nullptr || a.k == nullptr || a.v == nullptr)
      return detail::refuse(status, StatusCode::null_pointer,
                            "q, k or v is null; expected tensors");
    if (!packed(a.sinks, GGML_TYPE_F32) || !packed(a.kv_rows, GGML_TYPE_I32))
      return detail::refuse(status, StatusCode::bad_type,
                            "sinks or kv_rows has another form; expected contiguous f32 and i32");
    if (a.kv_rows != nullptr && (a.v_transposed || a.mask == nullptr))
      return detail::refuse(status, StatusCode::unsupported,
                            "kv_rows is given; expected a mask, and V not transposed");
    return slopes_.check(status, "a list of slopes") && pages_.check(status, "a list of rows");
  }

  // ggml's: a geometric series over the largest power of two of heads, then its half steps.
  Floats slopes(const Arguments& a) const {
    auto* const slopes = static_cast<float*>(slopes_.data);
    const std::int64_t heads = a.q->ne[2];
    std::int64_t whole = 1;
    while (2 * whole <= heads) whole *= 2;
    for (std::int64_t h = 0; h < heads; ++h) {
      const std::int64_t halves = h < whole ? 2 * (h + 1) : 2 * (h - whole) + 1;
      slopes[h] =
          __builtin_exp2f(-a.max_bias * static_cast<float>(halves) / static_cast<float>(2 * whole));
    }
    return {slopes, heads};
  }

  KVCacheView<AnyView, AnyView> cache_of(const Arguments& a, bool trial) const {
    const AnyView k = view_of(a.k, Layout::BHSD);
    const AnyView v = view_of(a.v, a.v_transposed ? Layout::BHDS : Layout::BHSD);
    if (a.kv_rows == nullptr) return {k, v};
    // Each row is a page of one token. Padding is negative, and masked, so any page serves.
    auto* const pages = static_cast<std::int32_t*>(pages_.data);
    const auto* const rows = static_cast<const std::int32_t*>(a.kv_rows->data);
    const std::int64_t size = ggml_nelements(a.kv_rows);
    for (std::int64_t i = 0; i < size; ++i) pages[i] = trial || rows[i] < 0 ? 0 : rows[i];
    const auto paged = [](const AnyView& x) {
      const Dims& n = x.extents();
      const Dims& step = x.strides();
      return view(x.data(), x.dtype(), Layout::BHSD, {n[2], n[1], 1, n[3]},
                  {step[2], step[1], step[2], step[3]});
    };
    return {paged(k), paged(v), Addressing::paged({pages, size}, a.kv_rows->ne[0])};
  }

  detail::OwnedBytes slopes_, pages_;
  Dims output_;
  Plan plan_;
};

}  // namespace FOVEA_ABI
}  // namespace ggml
}  // namespace fovea

#include "fovea/core/leave.inc"
