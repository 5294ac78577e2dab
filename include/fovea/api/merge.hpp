// Combines the results of the same queries over two disjoint sets of keys.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/tensor/check_overlap.hpp"
#include "fovea/tensor/check_tensor.hpp"

namespace fovea {

/// The result of an attention call over some of the keys, for merge().
struct Partial {
  /// Only the result of a merge may leave out `lse_view`.
  FOVEA_INLINE Partial(const AnyView& out_view, const AnyView& lse_view = {})
      : out(out_view), lse(lse_view) {}

  AnyView out;  ///< The call's output: f32, f16 or bf16 `[B, Hq, Sq, Dv]`.
  AnyView lse;  ///< The call's Options::lse: f32 `[B, Hq, Sq, 1]`.
};

namespace detail::FOVEA_ABI {

inline bool check_partial(Status& status, const char* out, const char* lse,
                          const PartialTensors& part, const Axes& extent) {
  return check_operand(status, {out, "", ""}, {part.out, {}, {}}, float_types) &&
         check_extents(status, out, part.out, extent, "a.out") &&
         check_input(status, lse, part.lse, only_f32) &&
         check_extents(status, lse, part.lse, with_features(extent, 1), "a.out");
}

inline bool check_merge(Status& status, const PartialTensors& a, const PartialTensors& b,
                        const PartialTensors& result) {
  const Axes& extent = a.out.extent;
  const auto apart = [&](const char* what, const Tensor& written) {
    const auto unless_same = [&](const char* other, const Tensor& read) {
      return same_view(written, read) ? Footprint{} : footprint(other, read);
    };
    return check_apart(status, footprint(what, written),
                       {unless_same("a.out", a.out), unless_same("a.lse", a.lse),
                        unless_same("b.out", b.out), unless_same("b.lse", b.lse)});
  };
  return check_partial(status, "a.out", "a.lse", a, extent) &&
         check_partial(status, "b.out", "b.lse", b, extent) &&
         check_output(status, "result.out", result.out, float_types, extent, "a.out") &&
         (!result.lse.given || check_output(status, "result.lse", result.lse, only_f32,
                                            with_features(extent, 1), "a.out")) &&
         apart("result.out", result.out) && apart("result.lse", result.lse) &&
         check_apart(status, footprint("result.out", result.out),
                     {footprint("result.lse", result.lse)});
}

}  // namespace detail::FOVEA_ABI

inline namespace FOVEA_ABI {

/// Combines the results of the same queries over two disjoint sets of keys.
///
/// Writes what one call over both sets would give. `result` may be `a` or `b` itself, and may leave
/// out its lse. Give Options::sinks to only one of the calls, so that they count once.
inline Status merge(const Partial& a, const Partial& b, const Partial& result) {
  const auto lower = [](const Partial& part) {
    return detail::PartialTensors{detail::lower(part.out), detail::lower(part.lse)};
  };
  Status status;
  if (detail::check_merge(status, lower(a), lower(b), lower(result)))
    detail::kernels().merger(lower(a), lower(b), lower(result));
  return status;
}

}  // namespace FOVEA_ABI
}  // namespace fovea
