// Chooses a tiling, lays out the workspace, and launches a call's kernels.
#pragma once

#include "fovea/cuda/attend.cuh"

namespace fovea::detail::gpu {

// A warp has registers for 4,096 sums. Two fragments of rows share each load of K and V where they
// fit, and above 256 features two warps share a row.
template <int Dim>
using FlashTiling = std::conditional_t<Dim <= 256, Tiling<Dim, 4, Dim <= 128 ? 2 : 1, 1, 64>,
                                       Tiling<Dim, 2, 1, 1, 32>>;

// The warps divide the keys instead of the rows.
template <int Dim>
using DecodeTiling =
    std::conditional_t<Dim <= 256, Tiling<Dim, 1, 1, 4, 64>, Tiling<Dim, 1, 1, 2, 32>>;

inline namespace FOVEA_ABI {

template <class Kernel>
bool decodes(const Problem& p) {
  static_assert(std::is_same_v<Kernel, kernel::Auto> || std::is_same_v<Kernel, kernel::Flash> ||
                    std::is_same_v<Kernel, kernel::Decode>,
                "The CUDA back end has kernel::Auto, kernel::Flash and kernel::Decode.");
  if constexpr (std::is_same_v<Kernel, kernel::Auto>)
    return p.q.values.extent.token * p.group <= 64;
  return std::is_same_v<Kernel, kernel::Decode>;
}

// What a call does with a workspace. It depends on no length, so one size serves every step.
struct WorkspaceUse {
  WorkspaceUse(const Problem& p, bool decode) {
    const Axes& q = p.q.values.extent;
    const Axes& mask = p.dense.values.extent;
    if (decode)
      splits = clamp(ceil_div(p.k.values.extent.token + 64, least_split_keys), 1, most_key_splits);
    pieces = q.batch * q.head * q.token * pieces_per_row(p);
    if (splits > 1) partial_bytes = pieces * splits * Index{sizeof(StatePiece)};
    // A few rows of a mask are read sooner than a kernel is launched.
    if (mask.token < map_tokens) return;
    map = {mask.batch, mask.head, ceil_div(mask.token, map_tokens),
           ceil_div(mask.feature, map_columns)};
    map_bytes = map.batch * map.head * map.token * map.feature;
  }

  std::size_t bytes() const { return workspace_bytes(partial_bytes + map_bytes, 1); }

  Index splits = 1, pieces = 0, partial_bytes = 0, map_bytes = 0;
  Axes map{};
};

template <class Kernel, class Arguments>
bool try_launch(Status& status, Index blocks, int shared_bytes, Stream stream,
                const Arguments& arguments) {
  if (blocks > max_blocks) {
    return refuse(status, StatusCode::unsupported,
                  "the call needs %lld blocks of threads; expected at most 2^31 - 1", blocks);
  }
  const char* const error =
      blocks > 0 ? launch<Kernel>(blocks, shared_bytes, stream, arguments) : nullptr;
  return error == nullptr ||
         refuse(status, StatusCode::launch_failed, "a CUDA launch failed: %s", error);
}

template <class T, class Tiling>
bool launch_tiling(Status& status, Call& call, Stream stream) {
  const Problem& p = call.p;
  call.row_blocks = ceil_div(p.q.values.extent.token * p.group, Tiling::rows);
  return try_launch<Attend<T, Tiling>>(
      status, p.sequences * call.row_blocks * p.shape.kv_heads * call.splits,
      Attend<T, Tiling>::shared_bytes, stream, call);
}

// `Static` is the cache's element type, or void for either. Head dims round up to a power of two.
template <class Kernel, class Static, int Dim = 64>
bool launch_attend(Status& status, Call& call, Stream stream) {
  if constexpr (std::is_void_v<Static>) {
    return (call.p.k.values.dtype == DType::f16
                ? launch_attend<Kernel, f16>
                : launch_attend<Kernel, bf16>)(status, call, stream);
  } else if constexpr (std::is_same_v<Static, f16> || std::is_same_v<Static, bf16>) {
    if constexpr (Dim < largest_head_dim) {
      if (max(call.p.shape.key_dim, call.p.shape.value_dim) > Dim)
        return launch_attend<Kernel, Static, 2 * Dim>(status, call, stream);
    }
    return decodes<Kernel>(call.p) ? launch_tiling<Static, DecodeTiling<Dim>>(status, call, stream)
                                   : launch_tiling<Static, FlashTiling<Dim>>(status, call, stream);
  } else {
    return false;  // check_formats has refused it
  }
}

inline bool use_workspace(Status& status, Call& call, const WorkspaceUse& use,
                          const Workspace& workspace) {
  call.splits = 1;
  if (workspace.data == nullptr && workspace.size == 0) return true;
  if (!check_workspace(status, call.p, workspace, use.bytes())) return false;
  call.splits = static_cast<int>(use.splits);
  call.partials = aligned(workspace);
  call.map_extent = use.map;
  if (use.map_bytes > 0)
    call.map = reinterpret_cast<std::uint8_t*>(aligned(workspace)) + use.partial_bytes;
  return true;
}

// `call` has passed complete_call.
template <class Kernel, class Static>
Status run_call(Call& call, Stream stream, const Workspace& workspace) {
  Status status;
  const WorkspaceUse use(call.p, decodes<Kernel>(call.p));
  if (!use_workspace(status, call, use, workspace)) return status;
  const Index map_blocks = call.map != nullptr ? ceil_div(use.map_bytes, MapMask::per_block) : 0;
  const Index merge_blocks = call.splits > 1 ? ceil_div(use.pieces, block_threads) : 0;
  if (try_launch<MapMask>(status, map_blocks, 0, stream, call) &&
      launch_attend<Kernel, Static>(status, call, stream))
    try_launch<MergeSplits>(status, merge_blocks, 0, stream, call);
  return status;
}

template <class Q, class K, class V>
Call lower_call(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out) {
  Call call{};
  lower_tensors(call.p, q, cache, out);
  return call;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail::gpu
