// Checks an append, and says which source tokens go to which slots.
#pragma once

#include "fovea/cache/check_cache.hpp"
#include "fovea/cache/destination.hpp"
#include "fovea/tensor/check_overlap.hpp"

namespace fovea::detail {
inline namespace FOVEA_ABI {

// Consecutive source tokens that go to consecutive slots.
struct Transfer {
  Index batch, token, count;  // in the source
  Index page, slot;           // in the cache
};

class Placement {
 public:
  Placement(const AddressingRule& addressing, const DestinationRule& destination, const Axes& cache,
            const Axes& source)
      : addressing_(addressing), to_(destination), cache_(cache), source_(source) {}

  bool check(Status& status) const {
    const bool pooled = to_.kind == Kind::slots && is_paged(addressing_);
    const Index batch = to_.offsets.given() ? 1 : sequence_count(addressing_, cache_);
    if (!pooled && source_.batch != batch) {
      return refuse(status, StatusCode::bad_shape,
                    "the new tokens have batch extent %lld; expected %lld", source_.batch, batch);
    }
    if (to_.kind != Kind::position && !to_.entries.given()) {
      return refuse(status, StatusCode::null_pointer, "the destination's index array is not given");
    }
    return to_.kind == Kind::slots ? check_slots(status) : check_positions(status);
  }

  template <class Visit>
  void for_each_transfer(const Visit& visit) const {
    if (to_.kind == Kind::slots) {
      for (Index b = 0; b < source_.batch; ++b) for_each_slot_run(b, visit);
      return;
    }
    for (Index b = 0, count = sequence_count(addressing_, cache_); b < count; ++b) {
      const Range from = tokens(b);
      const Index first = start(b);
      slots(b).for_each_run({first, first + from.size()}, [&](const Run& run) {
        visit(Transfer{to_.offsets.given() ? 0 : b, from.begin + run.key - first, run.count,
                       run.page, run.slot});
      });
    }
  }

 private:
  using Kind = DestinationRule::Kind;

  SlotMap slots(Index b) const { return {&addressing_, b, cache_.token}; }
  Index start(Index b) const { return to_.kind == Kind::position ? to_.position : to_.entries[b]; }
  Range tokens(Index b) const {
    return to_.offsets.given() ? Range{to_.offsets[b], to_.offsets[b + 1]}
                               : Range{0, source_.token};
  }

  bool check_slots(Status& status) const {
    if (!check_array(status, "slots", to_.entries, source_.batch * source_.token,
                     "one per new token")) {
      return false;
    }
    const Index limit = is_paged(addressing_) ? cache_.batch * cache_.token : cache_.token;
    for (Index i = 0; i < to_.entries.size(); ++i) {
      if (to_.entries[i] >= Destination::skip && to_.entries[i] < limit) continue;
      return refuse(status, StatusCode::bad_index,
                    "slots[%lld] is %lld; expected 0 to %lld, or -1 to skip the token", i,
                    to_.entries[i], limit - 1);
    }
    return true;
  }

  bool check_positions(Status& status) const {
    if (addressing_.mode == AddressingMode::slot_positions) {
      return refuse(status, StatusCode::unsupported,
                    "a cache with a position per slot cannot place a token by its position; "
                    "expected Destination::slots");
    }
    const Index count = sequence_count(addressing_, cache_);
    if (!check_array(status, "positions", to_.entries, count, "one per sequence") ||
        !check_offsets(status, "offsets", to_.offsets, count, source_.token)) {
      return false;
    }
    // With no array to tell them apart, the first sequence stands for all, however many they are.
    const bool differ = to_.entries.given() || is_paged(addressing_);
    for (Index b = 0; b < (differ ? count : min(count, 1)); ++b) {
      if (!check_sequence(status, slots(b), start(b), tokens(b).size())) return false;
    }
    return true;
  }

  bool check_sequence(Status& status, const SlotMap& map, Index first, Index count) const {
    const Index limit = length_limit(map);
    if (first < 0 || first > limit - count) {
      return refuse(status, StatusCode::bad_position,
                    "pos is %lld with %lld new tokens in sequence %lld; expected them within its "
                    "capacity of %lld",
                    first, count, map.sequence, limit);
    }
    const Index oldest_needed = first - min(addressing_.window, max_position) + 1;
    return count == 0 || (check_pages(status, map, {first, first + count}, cache_.batch) &&
                          check_ring_holds(status, map, oldest_needed, first + count));
  }

  template <class Visit>
  void for_each_slot_run(Index b, const Visit& visit) const {
    const Index row = b * source_.token;
    for (Index token = 0, count = 1; token < source_.token; token += count, count = 1) {
      const Index index = to_.entries[row + token];
      if (index == Destination::skip) continue;
      const Index slot = index % cache_.token;
      const Index room = min(source_.token - token, cache_.token - slot);
      while (count < room && to_.entries[row + token + count] == index + count) ++count;
      visit(Transfer{b, token, count, is_paged(addressing_) ? index / cache_.token : b, slot});
    }
  }

  const AddressingRule& addressing_;
  const DestinationRule& to_;
  const Axes& cache_;
  const Axes& source_;
};

// `source` can be written into `target`, which has passed check_operand.
inline bool check_source(Status& status, const char* what, const Operand& source,
                         const OperandNames& names, const Operand& target, const Axes& tokens) {
  const Axes& to = target.values.extent;
  if (!check_operand(status, {what, "the new scales", "the new zero points"}, source, cache_types,
                     copies_bare_codes(source, target))) {
    return false;
  }
  return check_extents(status, what, source.values,
                       {tokens.batch, to.head, tokens.token, to.feature},
                       "the cache and the other new tokens") &&
         check_writable(status, names.values, target.values) &&
         (!target.scales.given || check_writable(status, names.scales, target.scales)) &&
         (!target.zero_points.given ||
          check_writable(status, names.zero_points, target.zero_points));
}

// Nothing that the append reads lies in `target`.
inline bool check_target_apart(Status& status, const OperandNames& names, const Operand& target,
                               const Operand& source, const AddressingRule& addressing,
                               const DestinationRule& destination) {
  const Footprint inputs[] = {footprint("the new tokens", source.values),
                              footprint("the new scales", source.scales),
                              footprint("the new zero points", source.zero_points),
                              footprint("the addressing's indices", addressing.entries),
                              footprint("the page offsets", addressing.offsets),
                              footprint("the destination's indices", destination.entries),
                              footprint("the destination's offsets", destination.offsets)};
  return check_apart(status, footprint(names.values, target.values), inputs) &&
         check_apart(status, footprint(names.scales, target.scales), inputs) &&
         check_apart(status, footprint(names.zero_points, target.zero_points), inputs);
}

// One tensor of an append, with the names that its errors use.
struct NamedWrite {
  const char* what;
  Operand from;
  OperandNames names;
  Operand to;
};

// No write lands on anything that any of them reads. `Write` is or extends NamedWrite.
template <class Write>
bool check_targets_apart(Status& status, const Write* writes, Index count,
                         const AddressingRule& addressing, const DestinationRule& destination) {
  for (const Write* w = writes; w != writes + count; ++w) {
    for (const Write* other = writes; other != writes + count; ++other) {
      if (!check_target_apart(status, w->names, w->to, other->from, addressing, destination))
        return false;
    }
  }
  return true;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail
