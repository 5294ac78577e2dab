// Structured masks: rules over the positions of a query and a key.
#pragma once

#include "fovea/core/access.hpp"
#include "fovea/core/arithmetic.hpp"

namespace fovea {
namespace detail {

struct MaskRule {
  Index window;  // keys at or before the query
  Index ahead;   // keys after it
  Index chunk;
  Index prefix;
  Index pinned;
};

}  // namespace detail

/// A rule for which keys each query sees. Blocks of keys that it hides are skipped.
///
/// Below, `p` is the position of the query and `j` that of the key.
class Mask {
 public:
  /// As a distance or a size: no limit.
  static constexpr std::int64_t unbounded = INT64_MAX;

  /// The same as none().
  FOVEA_INLINE Mask() = default;

  /// Every query sees every key.
  FOVEA_INLINE static Mask none() { return {}; }

  /// A query sees its own key and the earlier ones: `j <= p`.
  FOVEA_INLINE static Mask causal() { return sliding_window(unbounded); }

  /// A query sees the last `keys` keys, its own included: `p - keys < j <= p`. `keys` is 1 or more.
  FOVEA_INLINE static Mask sliding_window(std::int64_t keys) {
    return Mask({keys, 0, unbounded, 0, 0});
  }

  /// A query sees keys on both sides: `p - left <= j <= p + right`. Each distance is 0 or more, or
  /// #unbounded.
  FOVEA_INLINE static Mask window(std::int64_t left, std::int64_t right) {
    return Mask({left == unbounded ? left : left + 1, right, unbounded, 0, 0});
  }

  /// Causal, within the query's own chunk of `size` positions. `size` is 1 or more.
  FOVEA_INLINE static Mask chunked(std::int64_t size) { return Mask({unbounded, 0, size, 0, 0}); }

  /// A copy in which the first `tokens` keys are also seen from before them: a bidirectional
  /// prefix.
  FOVEA_INLINE Mask with_prefix(std::int64_t tokens) const {
    return Mask({contents_.window, contents_.ahead, contents_.chunk, tokens, contents_.pinned});
  }

  /// A copy in which the first `tokens` keys escape the window and the chunk, but not causality.
  FOVEA_INLINE Mask with_pinned(std::int64_t tokens) const {
    return Mask({contents_.window, contents_.ahead, contents_.chunk, contents_.prefix, tokens});
  }

 private:
  friend struct detail::Access;
  FOVEA_INLINE explicit Mask(const detail::MaskRule& rule) : contents_(rule) {}

  detail::MaskRule contents_{unbounded, unbounded, unbounded, 0, 0};
};

}  // namespace fovea
