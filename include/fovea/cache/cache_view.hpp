// The view of an engine's KV cache, and how its tokens are addressed.
#pragma once

#include "fovea/core/access.hpp"
#include "fovea/core/arrays.hpp"
#include "fovea/tensor/view.hpp"

namespace fovea {
namespace detail {

enum class AddressingMode : int { linear, ring, page_table, page_lists, slot_positions };

struct AddressingRule {
  AddressingMode mode;
  Index window, pinned;    // ring
  Index table_width;       // page_table
  Indices entries;         // page ids, or a position per slot
  Indices offsets;         // page_lists
  bool on_device = false;  // the call's index arrays are, so checks may read only their sizes
};

}  // namespace detail

/// Maps the position of a token in its sequence to a slot on the cache's sequence axis.
class Addressing {
 public:
  /// A linear cache: position `p` is in slot `p`.
  FOVEA_INLINE Addressing() = default;

  /// A ring: the first `pinned` positions keep their slots, and later ones cycle through the rest.
  ///
  /// A query sees the pinned tokens and at most the last `window` keys, its own included. The
  /// length keeps growing past the capacity. Once the ring has wrapped, a call with `n` tokens
  /// needs `pinned + window + n - 1` slots.
  FOVEA_INLINE static Addressing ring(std::int64_t window, std::int64_t pinned = 0) {
    return Addressing({detail::AddressingMode::ring, window, pinned, 0, {}, {}});
  }

  /// A pool of pages, which sequences may share. The views' batch axis counts pages, and their
  /// sequence axis is the page size.
  ///
  /// `table` is `[sequences, width]` page ids: position `p` of sequence `b` is in page
  /// `table[b * width + p / page size]`. Entries past a sequence's length are never read.
  FOVEA_INLINE static Addressing paged(Indices table, std::int64_t width) {
    return Addressing({detail::AddressingMode::page_table, 0, 0, width, table, {}});
  }

  /// As paged(), with the lists of pages end to end. Sequence `b` has `pages[offsets[b]]` up to
  /// `pages[offsets[b + 1] - 1]`, so `offsets` has one entry more than there are sequences.
  FOVEA_INLINE static Addressing paged_csr(Indices pages, Indices offsets) {
    return Addressing({detail::AddressingMode::page_lists, 0, 0, 0, pages, offsets});
  }

  /// Slots in no order: `positions` is `[B, capacity]`, the position that each holds. A slot whose
  /// position is negative, or not below the sequence's length, is unused. Append with
  /// Destination::slots().
  FOVEA_INLINE static Addressing slot_positions(Indices positions) {
    return Addressing({detail::AddressingMode::slot_positions, 0, 0, 0, positions, {}});
  }

 private:
  friend struct detail::Access;
  FOVEA_INLINE explicit Addressing(const detail::AddressingRule& rule) : contents_(rule) {}

  detail::AddressingRule contents_{detail::AddressingMode::linear, 0, 0, 0, {}, {}};
};

/// The engine's cache of keys and values. It owns nothing and remembers nothing: each call is told
/// the length.
///
/// `K` and `V` are each a View, an AnyView or a ScaledView. They choose their layout, type and head
/// dim separately, and have the same batch, heads and capacity.
template <class K, class V>
struct KVCacheView {
  /// Has no tensors yet.
  FOVEA_INLINE KVCacheView() = default;
  /// The addressing is linear by default.
  FOVEA_INLINE KVCacheView(const K& keys, const V& values, const Addressing& mode = {})
      : k(keys), v(values), addressing(mode) {}

  K k;                    ///< The keys, `[B, Hkv, capacity, Dk]`.
  V v;                    ///< The values, `[B, Hkv, capacity, Dv]`. They may alias the keys.
  Addressing addressing;  ///< Which slot holds each position, in both.
};

}  // namespace fovea
