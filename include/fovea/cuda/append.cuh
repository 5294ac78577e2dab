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

  struct Place {
    Index page, slot;
  };

  // Outside the cache if the token is to be skipped, or an index from the device puts it there.
  FOVEA_DEVICE static Place place_for(const Appending& a, Index sequence, Index token) {
    using Kind = DestinationRule::Kind;
    constexpr Place nowhere{-1, -1};
    const DestinationRule& where = a.destination;
    const Index size = a.to[0].extent.token;
    const Index count = a.from[0].extent.token;
    const bool paged = is_paged(a.addressing);
    if (where.kind == Kind::slots) {
      const Index slot = where.entries[sequence * count + token];
      return paged ? Place{slot / size, slot % size} : Place{sequence, slot};
    }
    if (where.offsets.given()) {
      if (where.entries.size() == 0) return nowhere;
      sequence = last_from(where.entries.size(), token, [&](Index i) { return where.offsets[i]; });
      const Range own = item_of(where.offsets, sequence, count);
      if (token < own.begin || token >= own.end) return nowhere;
      token -= own.begin;
    }
    const Index start = where.kind == Kind::position ? where.position : where.entries[sequence];
    if (start < 0 || start > max_position) return nowhere;
    const Index position = start + token;
    if (a.addressing.mode == AddressingMode::ring)
      return {sequence, ring_slot(position, size, a.addressing.pinned)};
    if (!paged) return {sequence, position};
    const Range pages = pages_of(a.addressing, sequence);
    if (position / size >= pages.size()) return nowhere;
    return {a.addressing.entries[pages.begin + position / size], position % size};
  }

  FOVEA_DEVICE static void write(const Appending& a, const Tensor& from, const Tensor& to,
                                 Index index) {
    if (index >= elements(from)) return;
    const Axes& n = from.extent;
    const Index feature = index % n.feature;
    const Index head = index / n.feature % n.head;
    const Index tokens = index / n.feature / n.head;
    const Index batch = tokens / n.token;
    const Place at = place_for(a, batch, tokens % n.token);
    if (at.page < 0 || at.page >= to.extent.batch || at.slot < 0 || at.slot >= to.extent.token)
      return;
    write_float(to, offset_of(to, at.page, head, at.slot) + feature * to.stride.feature,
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
      Placement(addressing, destination, a.to[0].extent, a.from[0].extent).check(status))
    try_launch<WriteElements>(status, ceil_div(elements, block_threads), 0, stream, a);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail::gpu
