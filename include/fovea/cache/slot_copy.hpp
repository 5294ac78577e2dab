// Copies slots within a cache, as if all were read before any is written.
#pragma once

#include <cstring>

#include "fovea/cache/check_write.hpp"

namespace fovea::detail::FOVEA_ABI {

class SlotCopy {
 public:
  // They have passed check_cache.
  SlotCopy(const Operand& k, const Operand& v, const Indices& sources, const Indices& targets)
      : sources_(sources), targets_(targets), cache_(k.values.extent) {
    add(k, key_names);
    if (!starts_with(k, v)) add(v, value_names);
  }

  void run(Status& status) {
    if (!check_arguments(status) || !check_slots(status)) return;
    const OwnedBytes moves(to_size(targets_.size()) * sizeof(Move));
    if (!moves.check(status, "a list of slots")) return;
    first_ = end_ = static_cast<Move*>(moves.data);
    list_moves();
    Index widest = 0;
    for (const Target* t = tensors_; t != last_; ++t) {
      if (t->written) widest = max(widest, lines_of(*t->tensor).bytes);
      if (!t->written && !check_fixed_scales(status, *t)) return;
    }
    const OwnedBytes spare(in_order_ ? 0 : to_size(widest * targets_.size()));
    if (!spare.check(status, "a copy of the slots")) return;
    for (const Target* t = tensors_; t != last_; ++t) {
      if (t->written) copy(*t->tensor, static_cast<char*>(spare.data));
    }
  }

 private:
  struct Place {
    Index page, slot;
  };
  struct Move {
    Place from, to;
    Index count;  // of consecutive slots
  };

  // A slot's values are so many pieces of adjacent bytes.
  struct Lines {
    Index heads, features, bytes;
  };

  static Lines lines_of(const Tensor& t) {
    const Index heads = t.stride.head == 0 ? min(t.extent.head, 1) : t.extent.head,
                dim = t.extent.feature;
    if (t.stride.feature != 1 && dim > 1) return {heads, dim, bytes_of(t.dtype, 1)};
    if (t.stride.head == dim) return {min(heads, 1), 1, bytes_of(t.dtype, heads * dim)};
    return {heads, 1, bytes_of(t.dtype, dim)};
  }

  // Scales that slots share, or that are const, stay where they are.
  static bool is_fixed(const Tensor& t) {
    return !t.writable || (t.stride.batch == 0 && t.extent.batch > 1) ||
           (t.stride.token == 0 && t.extent.token > 1);
  }

  // Scales that K and V both use must move once.
  void add(const Operand& x, const OperandNames& names) {
    *last_++ = {names.values, &x.values, true};
    for (const Target& side : {Target{names.scales, &x.scales, !is_fixed(x.scales)},
                               {names.zero_points, &x.zero_points, !is_fixed(x.zero_points)}}) {
      bool is_new = side.tensor->given;
      for (const Target* t = tensors_ + 1; t != last_; ++t)
        is_new &= t->tensor == &x.values || t->written != side.written ||
                  !same_view(*t->tensor, *side.tensor);
      if (is_new) *last_++ = side;
    }
  }

  bool check_arguments(Status& status) const {
    if (!sources_.given() || !targets_.given())
      return refuse(status, StatusCode::null_pointer, "sources or targets is not given");
    bool right = check_array(status, "targets", targets_, max(targets_.size(), 0), "or more") &&
                 check_array(status, "sources", sources_, targets_.size(), "one per target") &&
                 check_distinct(status, tensors_, last_);
    const Footprint indices[] = {footprint("sources", sources_), footprint("targets", targets_)};
    for (const Target* t = tensors_; right && t != last_; ++t) {
      Tensor once = *t->tensor;  // heads may share it
      if (once.stride.head == 0) once.extent.head = min(once.extent.head, 1);
      right = !t->written || (check_writable(status, t->what, once) &&
                              check_apart(status, footprint(t->what, once), indices));
    }
    return right;
  }

  // Marks the targets in a bitmap, of which only the words in use are cleared.
  bool check_slots(Status& status) {
    const Index slots = min(cache_.batch, max_position / max(cache_.token, 1)) * cache_.token;
    for (Index i = 0; i < targets_.size(); ++i) {
      if (targets_[i] != Destination::skip &&
          (min(sources_[i], targets_[i]) < 0 || max(sources_[i], targets_[i]) >= slots))
        return refuse(
            status, StatusCode::bad_index,
            "sources[%lld] is %lld and targets[%lld] %lld; expected 0 to %lld, or a target of -1",
            i, sources_[i], i, targets_[i], slots - 1);
    }
    const OwnedBytes memory(to_size(8 * ceil_div(slots, 64)));
    if (!memory.check(status, "a map of the slots")) return false;
    auto* const words = static_cast<std::uint64_t*>(memory.data);
    const auto is_marked = [&](Index slot) { return (words[slot >> 6] >> (slot & 63) & 1U) != 0; };
    for (Index i = 0; i < targets_.size(); ++i) {
      if (targets_[i] != Destination::skip) words[sources_[i] >> 6] = words[targets_[i] >> 6] = 0;
    }
    for (Index i = 0; i < targets_.size(); ++i) {
      const Index target = targets_[i];
      if (target == Destination::skip) continue;
      if (is_marked(target))
        return refuse(status, StatusCode::bad_index,
                      "targets[%lld] is %lld again; expected a slot for each", i, target);
      in_order_ &= !is_marked(sources_[i]);
      words[target >> 6] |= std::uint64_t{1} << (target & 63);
    }
    return true;
  }

  void list_moves() {
    const Index capacity = cache_.token;
    for (Index i = 0, count = 1; i < targets_.size(); i += count, count = 1) {
      const Index source = sources_[i], target = targets_[i];
      if (target == Destination::skip || target == source) continue;
      const Place from{source / capacity, source % capacity},
          to{target / capacity, target % capacity};
      const Index room = min(capacity - max(from.slot, to.slot), targets_.size() - i);
      while (count < room && sources_[i + count] == source + count &&
             targets_[i + count] == target + count)
        ++count;
      *end_++ = {from, to, count};
    }
  }

  // Codes keep their meaning only under the same scales.
  bool check_fixed_scales(Status& status, const Target& scales) const {
    const Tensor& t = *scales.tensor;
    if (t.stride.batch == 0 && t.stride.token == 0) return true;
    for (const Move* m = first_; m != end_; ++m) {
      for (Index i = 0; i < m->count * t.extent.head; ++i) {
        const auto at = [&](const Place& x) {
          return address(t, x.page, i / m->count, x.slot + i % m->count);
        };
        if (std::memcmp(at(m->from), at(m->to), to_size(bytes_of(t.dtype, 1))) != 0)
          return refuse(status, StatusCode::unsupported,
                        "%s is const or shared, and differs between pages %lld and %lld; "
                        "expected one for each slot, or equal ones",
                        scales.what, m->from.page, m->to.page);
      }
    }
    return true;
  }

  // Calling memmove for one element would take several times as long.
  FOVEA_INLINE static void move(char* to, Index to_pitch, const char* from, Index from_pitch,
                                Index count, Index bytes) {
    if (to_pitch == bytes && from_pitch == bytes) bytes *= count, count = 1;
    for (Index i = 0; i < count; ++i, to += to_pitch, from += from_pitch)
      bytes == 2   ? std::memmove(to, from, 2)
      : bytes == 4 ? std::memmove(to, from, 4)
                   : std::memmove(to, from, to_size(bytes));
  }

  // Short moves end before the CPU's own prefetcher has learnt where they go.
  static constexpr Index ahead = 16;
  FOVEA_INLINE static void prefetch(const char* from, const char* to, Index bytes) {
    for (Index i = 0; i < min(bytes, 8 * cache_line); i += cache_line)
      __builtin_prefetch(from + i), __builtin_prefetch(to + i, 1);
  }

  // Through `spare`, if the order of the slots does not make that needless.
  void copy(const Tensor& t, char* spare) const {
    const Index heads = lines_of(t).heads, features = lines_of(t).features,
                bytes = lines_of(t).bytes;
    const Index page = bytes_of(t.dtype, t.stride.batch), pitch = bytes_of(t.dtype, t.stride.token);
    for (Index line = 0; line < heads * features; ++line) {
      char* const first = address(t, 0, line / features, 0, line % features);
      const auto at = [=](const Place& x) { return first + x.page * page + x.slot * pitch; };
      char* held = spare;
      for (const Move* m = first_; spare != nullptr && m != end_; held += m->count * bytes, ++m)
        move(held, bytes, at(m->from), pitch, m->count, bytes);
      held = spare;
      for (const Move* m = first_; m != end_; ++m) {
        if (spare == nullptr) {
          if (end_ - m > ahead)
            prefetch(at(m[ahead].from), at(m[ahead].to), m[ahead].count * bytes);
          move(at(m->to), pitch, at(m->from), pitch, m->count, bytes);
        } else {
          move(at(m->to), pitch, held, bytes, m->count, bytes);
          held += m->count * bytes;
        }
      }
    }
  }

  Target tensors_[6]{}, *last_ = tensors_;
  const Indices &sources_, &targets_;
  const Axes& cache_;
  Move *first_ = nullptr, *end_ = nullptr;
  bool in_order_ = true;  // no slot is written before it is read
};

}  // namespace fovea::detail::FOVEA_ABI
