// Writes new tokens into a cache on the device: one thread for each element.
#pragma once

#include "fovea/cache/placement.hpp"
#include "fovea/cuda/launch.cuh"

namespace fovea::detail::gpu {

struct Appending {
  Tensor from[2], to[2];  // K and V, or one tensor and an empty one
  AddressingRule addressing;
  DestinationRule destination;
};

struct WriteElements {
  static constexpr int resident_blocks = 4;

  FOVEA_SHARED static Index elements(const Tensor& t) {
    return t.extent.batch * t.extent.token * t.extent.head * t.extent.feature;
  }

  // -1 if the token is to be skipped, or an index from the device puts it outside the cache.
  FOVEA_DEVICE static Index slot_for(const Appending& a, Index batch, Index token) {
    using Kind = DestinationRule::Kind;
    const DestinationRule& where = a.destination;
    const Index capacity = a.to[0].extent.token;
    const Index count = a.from[0].extent.token;
    Index slot = where.kind == Kind::slots ? where.entries[batch * count + token] : 0;
    if (where.kind != Kind::slots) {
      const Index start = where.kind == Kind::position ? where.position : where.entries[batch];
      if (start < 0 || start > max_position) return -1;
      slot = start + token;
      if (a.addressing.mode == AddressingMode::ring)
        slot = ring_slot(slot, capacity, a.addressing.pinned);
    }
    return slot >= 0 && slot < capacity ? slot : -1;
  }

  FOVEA_DEVICE static void write(const Appending& a, const Tensor& from, const Tensor& to,
                                 Index index) {
    if (index >= elements(from)) return;
    const Axes& n = from.extent;
    const Index feature = index % n.feature;
    const Index head = index / n.feature % n.head;
    const Index tokens = index / n.feature / n.head;
    const Index batch = tokens / n.token;
    const Index slot = slot_for(a, batch, tokens % n.token);
    if (slot < 0) return;
    write_float(to, offset_of(to, batch, head, slot) + feature * to.stride.feature,
                read_float(from, offset_of(from, batch, head, tokens % n.token) +
                                     feature * from.stride.feature));
  }

  FOVEA_DEVICE static void run(const Appending& a) {
    const Index index = block_index() * block_threads + thread_index();
    write(a, a.from[0], a.to[0], index);
    write(a, a.from[1], a.to[1], index);
  }
};

inline namespace FOVEA_ABI {

// Indices on the device are checked only for their number. So a ring must have room for the tokens
// at any position.
inline bool check_destination(Status& status, const Appending& a) {
  using Kind = DestinationRule::Kind;
  const DestinationRule& where = a.destination;
  const Axes& cache = a.to[0].extent;
  Axes tokens = a.from[0].extent;
  if (where.kind == Kind::position)
    return Placement(a.addressing, where, cache, tokens).check(status);
  if (!where.entries.given())
    return refuse(status, StatusCode::null_pointer, "the destination's index array is not given");
  const bool slots = where.kind == Kind::slots;
  const Index count = tokens.batch * (slots ? tokens.token : 1);
  if (slots) tokens.token = 0;
  const bool ring = a.addressing.mode == AddressingMode::ring;
  const Destination worst(ring ? cache.token : 0);
  return check_absent(status, "a ragged source's offsets", where.offsets.given()) &&
         check_array(status, slots ? "slots" : "positions", where.entries, count,
                     slots ? "one per new token" : "one per sequence") &&
         Placement(a.addressing, contents_of(worst), cache, tokens).check(status);
}

inline bool check_float_write(Status& status, const Write& w, const Axes& tokens) {
  return check_input(status, w.what, w.from.values, float_types) &&
         check_input(status, w.names.values, w.to.values, float_types) &&
         check_source(status, w, tokens);
}

// The targets have been checked.
inline void check_and_launch(Status& status, const Write* writes, int count,
                             const AddressingRule& addressing, const DestinationRule& destination,
                             Stream stream) {
  Appending a{{}, {}, addressing, destination};
  Index elements = 0;
  for (int i = 0; i < count; ++i) {
    if (!check_float_write(status, writes[i], writes[0].from.values.extent)) return;
    a.from[i] = writes[i].from.values;
    a.to[i] = writes[i].to.values;
    elements = max(elements, WriteElements::elements(a.from[i]));
  }
  if (check_targets_apart(status, writes, count, addressing, destination) &&
      check_destination(status, a))
    try_launch<WriteElements>(status, ceil_div(elements, block_threads), 0, stream, a);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail::gpu
