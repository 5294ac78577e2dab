/// @file
/// The experimental CUDA back end, in namespace fovea::cuda.
#pragma once

#include "fovea/core/enter.inc"

#include "fovea/cuda/append.cuh"
#include "fovea/cuda/launch.cuh"

/// Attention and append on an NVIDIA GPU, sm_80 and later, with the CPU's views, options and masks.
/// Include `<fovea/cuda.cuh>`. Experimental: see docs/cuda.md.
///
/// Every pointer is to device memory, those of index arrays included. Calls neither synchronise nor
/// allocate, so a CUDA graph can capture them.
namespace fovea::cuda {

using Stream = detail::gpu::Stream;  ///< `cudaStream_t`.

/// Where a call is queued, and where it reports what only the device can find wrong. A Stream
/// converts to one.
struct Queue {
  /// With no `error_word`, the device checks nothing.
  FOVEA_INLINE Queue(Stream on, StatusCode* error_word = nullptr) : stream(on), error(error_word) {}

  Stream stream;  ///< Runs the call's kernels.
  /// Null, or a word that the device can write and that the caller has set to StatusCode::ok. A
  /// fault raises it to its code, and nothing lowers it. Read it once the stream has done the call.
  StatusCode* error;
};

inline namespace FOVEA_ABI {

/// Queues attention, with the shapes of fovea::attention().
///
/// `q`, `cache.k` and `cache.v` are all f16 or all bf16, with head dims up to 512. `Kernel` is
/// kernel::Auto, kernel::Flash or kernel::Decode. Addressing::slot_positions() is refused, as are
/// the options `mask_multipliers`, `block_map`, `selection`, `token_positions`, `relative_bias`,
/// `key_mass` and `weights`.
///
/// Lengths, positions, offsets and page ids are read on the device, and clamped to what the cache
/// holds. A page whose id is not in the pool reads as zeros. Queue::error reports both.
///
/// The workspace is optional, and has workspace_size() bytes. With one, Decode shares each row's
/// keys among blocks, and a dense mask is mapped once rather than scanned by every block.
template <class Kernel = kernel::Auto, class Q, class K, class V>
Status attention(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
                 const Options& options, const Queue& queue, const Workspace& workspace = {}) {
  Status status;
  detail::gpu::Call call = detail::gpu::lower_call<Kernel>(q, cache, out);
  if (!detail::gpu::complete_call(status, call, options)) return status;
  call.error = queue.error;
  return detail::gpu::run_call<detail::ElementOf<K>>(call, queue.stream, workspace);
}

/// The bytes of device memory that attention() can use for this call, whatever its lengths are. 0
/// if the call is invalid.
template <class Kernel = kernel::Auto, class Q, class K, class V>
std::size_t workspace_size(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out,
                           const Options& options) {
  Status status;
  detail::gpu::Call call = detail::gpu::lower_call<Kernel>(q, cache, out);
  if (!detail::gpu::complete_call(status, call, options)) return 0;
  return detail::gpu::WorkspaceUse(call).bytes();
}

/// Queues a write of new tokens into a cache: as fovea::append(), between f32, f16 and bf16.
///
/// A token that an index on the device puts outside the cache, or in a page that is not in the
/// pool, is not written. If a slot repeats, it gets elements of either token. A value that is too
/// large becomes infinite. Queue::error reports each of these.
template <class K, class V, class NewK, class NewV>
Status append(const KVCacheView<K, V>& cache, const NewK& k, const NewV& v,
              const Destination& where, const Queue& queue) {
  using detail::lower_operand;
  const detail::Write writes[] = {
      {"the new k", lower_operand(k), detail::key_names, lower_operand(cache.k)},
      {"the new v", lower_operand(v), detail::value_names, lower_operand(cache.v)}};
  const auto addressing = detail::gpu::on_device(detail::contents_of(cache.addressing));
  Status status;
  if (detail::gpu::check_in_order(status, addressing) &&
      detail::check_cache(status, writes[0].to, writes[1].to, addressing)) {
    detail::gpu::check_and_launch(status, writes, 2, addressing, detail::contents_of(where),
                                  queue.stream, queue.error);
  }
  return status;
}

/// Queues a write of new tokens into one tensor of a cache, by the same rules.
template <class Target, class Source>
Status append(const Target& target, const Source& source, const Destination& where,
              const Queue& queue, const Addressing& addressing = {}) {
  const detail::Write write{"the source", detail::lower_operand(source), detail::target_names,
                            detail::lower_operand(target)};
  const auto rule = detail::gpu::on_device(detail::contents_of(addressing));
  Status status;
  if (detail::gpu::check_in_order(status, rule) &&
      detail::check_operand(status, write.names, write.to, detail::float_types) &&
      detail::check_addressing(status, rule, write.to.values.extent)) {
    detail::gpu::check_and_launch(status, &write, 1, rule, detail::contents_of(where), queue.stream,
                                  queue.error);
  }
  return status;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::cuda

#include "fovea/core/leave.inc"
