// Writes new tokens into a cache, converting or quantizing them on the way.
#pragma once

#include "fovea/api/implementation.hpp"
#include "fovea/cache/check_write.hpp"

namespace fovea {
namespace detail::FOVEA_ABI {

// Their targets have been checked. Every check comes before the first write.
inline void check_and_write(Status& status, const Write* writes, const WriterBackend* writers,
                            Index count, const AddressingRule& addressing,
                            const DestinationRule& destination, Overflow overflow) {
  if (overflow != Overflow::refuse && overflow != Overflow::saturate) {
    refuse(status, StatusCode::bad_option, "overflow is %lld; expected refuse or saturate",
           static_cast<Index>(overflow));
    return;
  }
  if (!check_writes(status, writes, count, addressing, destination)) return;
  const auto job = [&](Index i) {
    return WriteJob{writes[i].what, writes[i].from, writes[i].to,
                    addressing,     destination,    overflow};
  };
  count = distinct_writes(writes, count);
  for (Index i = 0; i < count; ++i) {
    if (!writers[i].check_values(status, job(i))) return;
  }
  for (Index i = 0; i < count; ++i) writers[i].write(job(i));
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
///
/// The cache's tensors may interleave, but not share bytes, unless V is the first features of K and
/// has the same scales. Then only K is written, and `v` must hold the first features of `k`.
template <class K, class V, class NewK, class NewV>
Status append(const KVCacheView<K, V>& cache, const NewK& k, const NewV& v,
              const Destination& where, Overflow overflow = Overflow::refuse) {
  using namespace detail;
  const Write writes[] = {{"the new k", lower_operand(k), key_names, lower_operand(cache.k)},
                          {"the new v", lower_operand(v), value_names, lower_operand(cache.v)}};
  const AddressingRule& rule = contents_of(cache.addressing);
  Status status;
  const WriterBackend writers[] = {kernels<ElementOf<NewK>, ElementOf<K>>().writer,
                                   kernels<ElementOf<NewV>, ElementOf<V>>().writer};
  if (check_cache(status, writes[0].to, writes[1].to, rule))
    check_and_write(status, writes, writers, 2, rule, contents_of(where), overflow);
  return status;
}

/// Writes new tokens into one tensor of a cache, by the same rules. int8 goes to int8 unchanged, so
/// there both may lack scales.
template <class Target, class Source>
Status append(const Target& target, const Source& source, const Destination& where,
              const Addressing& addressing = {}, Overflow overflow = Overflow::refuse) {
  using namespace detail;
  const Write write{"the source", lower_operand(source), target_names, lower_operand(target)};
  const AddressingRule& rule = contents_of(addressing);
  const WriterBackend writer = kernels<ElementOf<Source>, ElementOf<Target>>().writer;
  Status status;
  if (check_operand(status, write.names, write.to, cache_types,
                    copies_bare_codes(write.from, write.to)) &&
      check_addressing(status, rule, write.to.values.extent))
    check_and_write(status, &write, &writer, 1, rule, contents_of(where), overflow);
  return status;
}

}  // namespace FOVEA_ABI
}  // namespace fovea
