// Where `append` puts the new tokens.
#pragma once

#include <cstdint>

#include "fovea/core/arithmetic.hpp"
#include "fovea/core/arrays.hpp"

namespace fovea {
namespace detail {

struct DestinationRule {
  enum class Kind : int { position, positions, slots } kind;
  Index position;
  Indices entries;  // a position per sequence, or a slot per token
  Indices offsets;  // ragged sources
};

}  // namespace detail

class Destination {
 public:
  // As a slot: do not write this token.
  static constexpr std::int64_t skip = -1;

  // Every sequence continues at `position`.
  FOVEA_INLINE Destination(std::int64_t position) : rule_{Kind::position, position, {}, {}} {}

  // Sequence b continues at starts[b]. With `offsets` the source is ragged: it has a batch of 1,
  // and sequence b owns its tokens offsets[b] up to offsets[b + 1] - 1.
  FOVEA_INLINE static Destination positions(Indices starts, Indices offsets = {}) {
    return Destination({Kind::positions, 0, starts, offsets});
  }

  // One slot, or `skip`, per source token: [batch, tokens]. In a paged cache a slot is
  // page id * page size + offset. If a slot repeats, the last token stays.
  FOVEA_INLINE static Destination slots(Indices indices) {
    return Destination({Kind::slots, 0, indices, {}});
  }

  FOVEA_INLINE friend const detail::DestinationRule& rule_of(const Destination& d) {
    return d.rule_;
  }

 private:
  using Kind = detail::DestinationRule::Kind;

  FOVEA_INLINE explicit Destination(const detail::DestinationRule& rule) : rule_(rule) {}

  detail::DestinationRule rule_;
};

}  // namespace fovea
