// Writes new tokens into a cache on the device: one thread for each element.
#pragma once

#include "fovea/cache/check_write.hpp"
#include "fovea/cuda/launch.cuh"

namespace fovea::detail::gpu {

struct Appending {
  Tensor from[2], to[2];  // K and V, or one tensor and an empty one
  AddressingRule addressing;
  DestinationRule destination;
  StatusCode* error;  // or null
};

struct WriteElements {
  static constexpr int resident_blocks = 4;

  FOVEA_SHARED static Index elements(const Tensor& t) {
    return t.extent.batch * t.extent.token * t.extent.head * t.extent.feature;
  }

  struct Place {
    Index page, slot;
    StatusCode if_outside;
  };

  FOVEA_DEVICE static Place skipped() { return {-1, 0, StatusCode::ok}; }

  // Outside the cache if the token is to be skipped, or an index from the device puts it there.
  FOVEA_DEVICE static Place place_for(const Appending& a, Index sequence, Index token) {
    using Kind = DestinationRule::Kind;
    constexpr Place nowhere{-1, 0, StatusCode::bad_position};
    const DestinationRule& where = a.destination;
    const Index size = a.to[0].extent.token;
    const Index count = a.from[0].extent.token;
    const bool paged = is_paged(a.addressing);
    if (where.kind == Kind::slots) {
      const Index slot = where.entries[sequence * count + token];
      if (slot == Destination::skip) return skipped();
      return {paged ? slot / size : sequence, paged ? slot % size : slot, StatusCode::bad_index};
    }
    if (where.offsets.given()) {
      if (where.entries.size() == 0) return skipped();
      sequence = last_from(where.entries.size(), token, [&](Index i) { return where.offsets[i]; });
      const Range own = item_of(where.offsets, sequence, count);
      if (token < own.begin || token >= own.end) return skipped();
      token -= own.begin;
    }
    const Index start = where.kind == Kind::position ? where.position : where.entries[sequence];
    if (start < 0 || start > max_position) return nowhere;
    const Index position = start + token;
    if (a.addressing.mode == AddressingMode::ring)
      return {sequence, ring_slot(position, size, a.addressing.pinned), StatusCode::ok};
    if (!paged) return {sequence, position, StatusCode::bad_position};
    const Range pages = pages_of(a.addressing, sequence);
    if (position / size >= pages.size()) return nowhere;
    return {a.addressing.entries[pages.begin + position / size], position % size,
            StatusCode::bad_index};
  }

  // Calls visit(target, its element's offset, value) for this thread's element of K and of V, and
  // dropped(code) if that has no place.
  template <class Visit, class Dropped>
  FOVEA_DEVICE static void for_own(const Appending& a, const Visit& visit, const Dropped& dropped) {
    const Index index = block_index() * block_threads + thread_index();
    FOVEA_DEVICE_UNROLLED (i, 2) {
      const Tensor &from = a.from[i], &to = a.to[i];
      if (index >= elements(from)) continue;
      const Axes& n = from.extent;
      const Index feature = index % n.feature;
      const Index head = index / n.feature % n.head;
      const Index tokens = index / n.feature / n.head;
      const Index batch = tokens / n.token;
      const Place at = place_for(a, batch, tokens % n.token);
      if (at.page < 0 || at.page >= to.extent.batch || at.slot < 0 || at.slot >= to.extent.token) {
        dropped(at.if_outside);
        continue;
      }
      visit(to, offset_of(to, at.page, head, at.slot) + feature * to.stride.feature,
            read_float(from, offset_of(from, batch, head, tokens % n.token) +
                                 feature * from.stride.feature));
    }
  }

  FOVEA_DEVICE static void run(const Appending& a) {
    for_own(
        a, [](const Tensor& to, Index offset, float x) { write_float(to, offset, x); },
        [](StatusCode /*code*/) {});
  }
};

// Reads back what was written. So it finds two tokens for one slot, however they got there.
struct CheckWritten : WriteElements {
  FOVEA_DEVICE static void run(const Appending& a) {
    const Index index = block_index() * block_threads + thread_index();
    report_unless(in_order(a.destination.offsets, index, a.from[0].extent.token) &&
                      in_order(a.addressing.offsets, index, a.addressing.entries.size()),
                  a.error, StatusCode::bad_index);
    const auto compare = [&](const Tensor& to, Index offset, float x) {
      const float kept = to.dtype == DType::f32
                             ? x
                             : widen_from(to.dtype, static_cast<Half>(narrow_to(to.dtype, x, 0)));
      report_unless(fabsf(kept) != infinity || fabsf(x) == infinity, a.error,
                    StatusCode::out_of_range);
      report_unless(read_float(to, offset) == kept || kept != kept, a.error, StatusCode::bad_index);
    };
    for_own(a, compare,
            [&](StatusCode code) { report_unless(code == StatusCode::ok, a.error, code); });
  }
};

inline namespace FOVEA_ABI {

// The targets have been checked.
inline void check_and_launch(Status& status, const Write* writes, int count,
                             const AddressingRule& addressing, const DestinationRule& destination,
                             Stream stream, StatusCode* error) {
  Appending a{{}, {}, addressing, destination, error};
  Index elements = 0;
  for (int i = 0; i < count; ++i) {
    a.from[i] = writes[i].from.values;
    a.to[i] = writes[i].to.values;
    if (!check_input(status, writes[i].what, a.from[i], float_types) ||
        !check_input(status, writes[i].names.values, a.to[i], float_types))
      return;
    elements = max(elements, WriteElements::elements(a.from[i]));
  }
  const Index checks = max(elements, max(destination.offsets.size(), addressing.offsets.size()));
  if (check_writes(status, writes, count, addressing, destination) &&
      try_launch<WriteElements>(status, ceil_div(elements, block_threads), 0, stream, a) &&
      error != nullptr)
    try_launch<CheckWritten>(status, ceil_div(checks, block_threads), 0, stream, a);
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail::gpu
