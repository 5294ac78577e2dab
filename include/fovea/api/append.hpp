// Writes new tokens into a cache, converting or quantizing them on the way.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/cache/placement.hpp"

namespace fovea {
namespace detail::FOVEA_ABI {

template <class Source, class Target>
void write_tokens(const Write& w, const AddressingRule& addressing, const Destination& where) {
  Implementation::token_writer<ElementOf<Source>, ElementOf<Target>>()(w.from, w.to, addressing,
                                                                       contents_of(where));
}

}  // namespace detail::FOVEA_ABI

inline namespace FOVEA_ABI {

/// Writes the keys and values of new tokens into a cache, converting or quantizing them.
///
/// `k` is `[B, Hkv, tokens, Dk]` and `v` is `[B, Hkv, tokens, Dv]`, each in any layout and type
/// that a cache may have. `where` is the position of the first token, or another Destination. On an
/// error, nothing is written.
///
/// The scales and zero points of a ScaledView are written too. The exception is fp8 scales that are
/// const or shared by several tokens or heads, which are only read.
template <class K, class V, class NewK, class NewV>
Status append(const KVCacheView<K, V>& cache, const NewK& k, const NewV& v,
              const Destination& where) {
  using namespace detail;
  const Write writes[] = {{"the new k", lower_operand(k), key_names, lower_operand(cache.k)},
                          {"the new v", lower_operand(v), value_names, lower_operand(cache.v)}};
  const AddressingRule& rule = contents_of(cache.addressing);
  Status status;
  if (check_cache(status, writes[0].to, writes[1].to, rule) &&
      check_writes(status, writes, 2, rule, contents_of(where))) {
    write_tokens<NewK, K>(writes[0], rule, where);
    write_tokens<NewV, V>(writes[1], rule, where);
  }
  return status;
}

/// Writes new tokens into one tensor of a cache, by the same rules. int8 goes to int8 unchanged, so
/// there both may lack scales.
template <class Target, class Source>
Status append(const Target& target, const Source& source, const Destination& where,
              const Addressing& addressing = {}) {
  using namespace detail;
  const Write write{"the source", lower_operand(source), target_names, lower_operand(target)};
  const AddressingRule& rule = contents_of(addressing);
  Status status;
  if (check_operand(status, write.names, write.to, cache_types,
                    copies_bare_codes(write.from, write.to)) &&
      check_addressing(status, rule, write.to.values.extent) &&
      check_writes(status, &write, 1, rule, contents_of(where)))
    write_tokens<Source, Target>(write, rule, where);
  return status;
}

}  // namespace FOVEA_ABI
}  // namespace fovea
