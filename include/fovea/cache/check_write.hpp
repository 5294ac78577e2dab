// The checks of an append that do not depend on the size of its values.
#pragma once

#include "fovea/cache/placement.hpp"
#include "fovea/cache/write_rules.hpp"
#include "fovea/tensor/check_overlap.hpp"

namespace fovea::detail::FOVEA_ABI {

// One tensor of an append, with the names that its errors use.
struct Write {
  const char* what;
  Operand from;
  OperandNames names;
  Operand to;
};

// A cache's values, scales or zero points.
struct Target {
  const char* what;
  const Tensor* tensor;
  bool written;
};

// No write lands on another, or on a fixed scale. They may interleave, as K and V do in some pools.
inline bool check_distinct(Status& status, const Target* all, const Target* end) {
  for (const Target* a = all; a != end; ++a) {
    for (const Target* b = all; b != a; ++b) {
      if ((a->written || b->written) && may_share_bytes(*a->tensor, *b->tensor))
        return refuse(status, StatusCode::overlap,
                      "%s overlaps %s; expected separate bytes, or a V that is the first features "
                      "of K with the same scales",
                      a->what, b->what);
    }
  }
  return true;
}

// The target can be written, and is nothing that any of the writes reads.
inline bool check_target(Status& status, const Target& target, const Write* writes, Index count,
                         const AddressingRule& addressing, const DestinationRule& destination) {
  bool right = !target.written || check_writable(status, target.what, *target.tensor);
  for (const Write* w = writes; right && w != writes + count; ++w)
    right = check_apart(
        status, footprint(target.what, *target.tensor),
        {footprint("the new tokens", w->from.values), footprint("the new scales", w->from.scales),
         footprint("the new zero points", w->from.zero_points),
         footprint("the addressing's indices", addressing.entries),
         footprint("the page offsets", addressing.offsets),
         footprint("the destination's indices", destination.entries),
         footprint("the destination's offsets", destination.offsets)});
  return right;
}

// Where V is the start of K, as in latent attention, writing K writes both.
inline Index distinct_writes(const Write* writes, Index count) {
  return count == 2 && starts_with(writes[0].to, writes[1].to) ? 1 : count;
}

// Whether one token of `whole` starts with the bytes of that of `part`, which has the same type.
inline bool token_starts_with(const Tensor& whole, const Tensor& part, Index batch, Index head,
                              Index token) {
  if (!whole.given || !part.given) return whole.given == part.given;
  const char *a = address(whole, batch, head, token), *b = address(part, batch, head, token);
  const Index bytes = bytes_of(part.dtype, part.extent.feature);
  const bool dense = whole.stride.feature == 1 && part.stride.feature == 1;
  const Index step = dense ? bytes : info_of(part.dtype).element_bytes;
  for (Index i = 0; i < bytes; i += step) {
    if (std::memcmp(a + i * whole.stride.feature, b + i * part.stride.feature, to_size(step)) != 0)
      return false;
  }
  return true;
}

// A new V that has no bytes of its own to go to must be the start of the new K.
inline bool check_latent_source(Status& status, const Operand& k, const Operand& v,
                                const Placement& placement) {
  if (starts_with(k, v)) return true;
  bool same = true;
  placement.for_each_transfer([&](const Transfer& t) {
    for (Index i = 0; same && i < t.count * v.values.extent.head; ++i) {
      const Index head = i / t.count, token = t.token + i % t.count;
      same = (k.values.dtype == v.values.dtype &&
              token_starts_with(k.values, v.values, t.batch, head, token) &&
              token_starts_with(k.scales, v.scales, t.batch, head, token) &&
              token_starts_with(k.zero_points, v.zero_points, t.batch, head, token)) ||
             refuse(status, StatusCode::overlap,
                    "cache.v is the first features of cache.k, but token %lld of the new v differs "
                    "from the new k in batch %lld; expected the same type and values",
                    token, t.batch);
    }
  });
  return same;
}

// Their targets have been checked.
inline bool check_writes(Status& status, const Write* writes, Index count,
                         const AddressingRule& addressing, const DestinationRule& destination) {
  const Axes& tokens = writes[0].from.values.extent;
  const Index distinct = distinct_writes(writes, count);
  Target all[6], *end = all, *distinct_end = all;
  for (const Write* w = writes; w != writes + count; ++w) {
    const Axes& to = w->to.values.extent;
    if (!check_operand(status, {w->what, "the new scales", "the new zero points"}, w->from,
                       cache_types, copies_bare_codes(w->from, w->to)) ||
        !check_extents(status, w->what, w->from.values,
                       {tokens.batch, to.head, tokens.token, to.feature},
                       "the cache and the other new tokens"))
      return false;
    *end++ = {w->names.values, &w->to.values, true};
    if (w->to.scales.given) *end++ = {w->names.scales, &w->to.scales, !has_fixed_scales(w->to)};
    if (w->to.zero_points.given) *end++ = {w->names.zero_points, &w->to.zero_points, true};
    if (w < writes + distinct) distinct_end = end;
  }
  const Placement placement(addressing, destination, writes[0].to.values.extent, tokens);
  bool right = placement.check(status);
  for (const Target* target = all; right && target != end; ++target)
    right = check_target(status, *target, writes, count, addressing, destination);
  return right && check_distinct(status, all, distinct_end) &&
         (distinct == count || addressing.on_device ||
          check_latent_source(status, writes[0].from, writes[1].from, placement));
}

}  // namespace fovea::detail::FOVEA_ABI
