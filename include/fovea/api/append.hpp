// Writes new tokens into a cache, converting or quantizing them on the way.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/cache/placement.hpp"

namespace fovea {
namespace detail {
inline namespace FOVEA_ABI {

struct Write : NamedWrite {
  WriteTokens run;
};

template <class Source, class Target>
Write make_write(const char* what, const Source& from, const OperandNames& names,
                 const Target& to) {
  return {{what, lower_operand(from), names, lower_operand(to)},
          Implementation::token_writer<ElementOf<Source>, ElementOf<Target>>()};
}

// Their targets have been checked.
inline bool check_writes(Status& status, const Write* writes, Index count,
                         const AddressingRule& addressing, const DestinationRule& destination) {
  const Axes& tokens = writes[0].from.values.extent;
  for (const Write* w = writes; w != writes + count; ++w) {
    if (!check_source(status, w->what, w->from, w->names, w->to, tokens)) return false;
  }
  return Placement(addressing, destination, writes[0].to.values.extent, tokens).check(status) &&
         check_targets_apart(status, writes, count, addressing, destination);
}

// Checks all the writes before it does any.
inline void check_and_write(Status& status, const Write* writes, Index count,
                            const AddressingRule& addressing, const DestinationRule& destination) {
  if (!check_writes(status, writes, count, addressing, destination)) return;
  for (const Write* w = writes; w != writes + count; ++w)
    w->run(w->from, w->to, addressing, destination);
}

}  // namespace FOVEA_ABI
}  // namespace detail

inline namespace FOVEA_ABI {

// Writes k (batch B, Hkv heads, n tokens, Dk features) and v (the same with Dv), each in any layout
// and type. `where` is the position of the first token, or another Destination.
// On an error, nothing is written.
template <class K, class V, class NewK, class NewV>
Status append(const KVCacheView<K, V>& cache, const NewK& k, const NewV& v,
              const Destination& where) {
  const detail::Write writes[] = {detail::make_write("the new k", k, detail::key_names, cache.k),
                                  detail::make_write("the new v", v, detail::value_names, cache.v)};
  const detail::AddressingRule& addressing = detail::contents_of(cache.addressing);
  Status status;
  if (detail::check_cache(status, writes[0].to, writes[1].to, addressing)) {
    detail::check_and_write(status, writes, 2, addressing, detail::contents_of(where));
  }
  return status;
}

// The same for one tensor of a cache. int8 goes to int8 unchanged, so there both may lack scales.
template <class Target, class Source>
Status append(const Target& target, const Source& source, const Destination& where,
              const Addressing& addressing = {}) {
  const detail::Write write =
      detail::make_write("the source", source, detail::target_names, target);
  Status status;
  if (detail::check_operand(status, write.names, write.to, detail::cache_types,
                            detail::copies_bare_codes(write.from, write.to)) &&
      detail::check_addressing(status, detail::contents_of(addressing), write.to.values.extent)) {
    detail::check_and_write(status, &write, 1, detail::contents_of(addressing),
                            detail::contents_of(where));
  }
  return status;
}

}  // namespace FOVEA_ABI
}  // namespace fovea
