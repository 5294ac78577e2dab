// Chooses a tiling, lays out the workspace, and launches a call's kernels.
#pragma once

#include "fovea/cuda/attend.cuh"
#include "fovea/cuda/check.cuh"

namespace fovea::detail::gpu {

// A warp has registers for 4,096 sums. Two fragments of rows share each load of K and V where they
// fit, and above 256 features two warps share a row.
template <int Dim>
using FlashTiling = std::conditional_t<Dim <= 256, Tiling<Dim, 4, Dim <= 128 ? 2 : 1, 1, 64>,
                                       Tiling<Dim, 2, 1, 1, 32>>;

// Two blocks of this fit the 100 KiB of sm_86, sm_89 and sm_120, where one of FlashTiling<128>
// does.
using SmallFlashTiling = Tiling<128, 4, 1, 1, 32>;

// The warps divide the keys instead of the rows.
template <int Dim>
using DecodeTiling =
    std::conditional_t<Dim <= 256, Tiling<Dim, 1, 1, 4, 64>, Tiling<Dim, 1, 1, 2, 32>>;

inline namespace FOVEA_ABI {

template <class Kernel>
constexpr Index decode_rows() {
  static_assert(std::is_same_v<Kernel, kernel::Auto> || std::is_same_v<Kernel, kernel::Flash> ||
                    std::is_same_v<Kernel, kernel::Decode>,
                "The CUDA back end has kernel::Auto, kernel::Flash and kernel::Decode.");
  if constexpr (std::is_same_v<Kernel, kernel::Auto>) return 64;
  return std::is_same_v<Kernel, kernel::Decode> ? INT64_MAX : 0;
}

// Of all the sequences together, if they are ragged.
inline Index most_rows(const Problem& p) { return p.q.values.extent.token * p.group; }

inline bool may_decode(const Call& call) {
  return call.p.q_offsets.given() ? call.p.group <= call.decode_rows
                                  : most_rows(call.p) <= call.decode_rows;
}

// What a call does with a workspace. It depends on no length, so one size serves every step.
struct WorkspaceUse {
  explicit WorkspaceUse(const Call& call) {
    const Problem& p = call.p;
    const Axes& mask = p.dense.values.extent;
    const Index tokens = p.q.values.extent.token;
    const Index keys = is_paged(p.addressing) ? call.length_limit : p.k.values.extent.token;
    if (may_decode(call) && (p.q_offsets.given() || 2 * tokens <= most_partials))
      splits = clamp(ceil_div(keys + 64, least_split_keys), 1, most_key_splits);
    pieces = p.sequences * p.shape.q_heads * pieces_per_row(p);
    if (splits > 1) partials_each = min(min(tokens, most_partials) * splits, most_partials);
    partial_bytes = pieces * partials_each * Index{sizeof(StatePiece)};
    // A few rows of a mask are read sooner than a kernel is launched.
    if (mask.token < map_tokens) return;
    map = {mask.batch, mask.head, ceil_div(mask.token, map_tokens),
           ceil_div(mask.feature, map_columns)};
    map_bytes = map.batch * map.head * map.token * map.feature;
  }

  std::size_t bytes() const { return workspace_bytes(partial_bytes + map_bytes, 1); }

  Index splits = 1, pieces = 0, partials_each = 0, partial_bytes = 0, map_bytes = 0;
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
bool launch_flash(Status& status, Call& call, Stream stream) {
  const Problem& p = call.p;
  const bool ragged = p.q_offsets.given();
  call.row_blocks = ceil_div(most_rows(p), Tiling::rows);
  const Index blocks =
      ragged ? first_row_block(p.sequences, p.q.values.extent.token, p.group, Tiling::rows)
             : p.sequences * call.row_blocks;
  return try_launch<Attend<T, Tiling>>(status, p.sequences > 0 ? blocks * p.shape.kv_heads : 0,
                                       Attend<T, Tiling>::shared_bytes, stream, call);
}

template <class T, class Tiling>
bool launch_decode(Status& status, Call& call, Stream stream) {
  // Enough to share out a long sequence among many short ones, but an idle block takes time too.
  const Index wanted_blocks = max(Index{128} * multiprocessors(), 1);
  const Problem& p = call.p;
  const Index heads = p.sequences * p.shape.kv_heads;
  const Index items = ceil_div(min(most_rows(p), call.decode_rows), Tiling::rows) * call.splits;
  call.slots = min(items, ceil_div(wanted_blocks, max(heads, 1)));
  return try_launch<Attend<T, Tiling>>(status, heads * call.slots, Attend<T, Tiling>::shared_bytes,
                                       stream, call);
}

// `Static` is the cache's element type, or void for either. Head dims round up to a power of two.
// In a ragged batch, each kernel takes its own sequences.
template <class Static, int Dim = 64>
bool launch_attend(Status& status, Call& call, Stream stream) {
  if constexpr (std::is_void_v<Static>) {
    return (call.p.k.values.dtype == DType::f16 ? launch_attend<f16>
                                                : launch_attend<bf16>)(status, call, stream);
  } else if constexpr (std::is_same_v<Static, f16> || std::is_same_v<Static, bf16>) {
    if constexpr (Dim < largest_head_dim) {
      if (max(call.p.shape.key_dim, call.p.shape.value_dim) > Dim)
        return launch_attend<Static, 2 * Dim>(status, call, stream);
    }
    if (may_decode(call) && !launch_decode<Static, DecodeTiling<Dim>>(status, call, stream))
      return false;
    if (most_rows(call.p) <= call.decode_rows) return true;
    if constexpr (Dim == SmallFlashTiling::dim) {
      // The driver keeps 1 KiB for each block.
      if (2 * (Attend<Static, FlashTiling<Dim>>::shared_bytes + 1024) >
          shared_bytes_per_multiprocessor())
        return launch_flash<Static, SmallFlashTiling>(status, call, stream);
    }
    return launch_flash<Static, FlashTiling<Dim>>(status, call, stream);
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
  call.partials_each = static_cast<int>(use.partials_each);
  call.partials = aligned(workspace.data);
  call.map_extent = use.map;
  if (use.map_bytes > 0)
    call.map = reinterpret_cast<std::uint8_t*>(aligned(workspace.data)) + use.partial_bytes;
  return true;
}

// `call` has passed complete_call.
template <class Static>
Status run_call(Call& call, Stream stream, const Workspace& workspace) {
  Status status;
  const WorkspaceUse use(call);
  if (!use_workspace(status, call, use, workspace)) return status;
  const Index map_blocks = call.map != nullptr ? ceil_div(use.map_bytes, MapMask::per_block) : 0;
  const Index merge_blocks = call.splits > 1 ? ceil_div(use.pieces, block_threads) : 0;
  if (try_launch<CheckSequence>(status, call.error != nullptr ? call.p.sequences : 0, 0, stream,
                                call) &&
      try_launch<MapMask>(status, map_blocks, 0, stream, call) &&
      launch_attend<Static>(status, call, stream))
    try_launch<MergeSplits>(status, merge_blocks, 0, stream, call);
  return status;
}

template <class Kernel, class Q, class K, class V>
Call lower_call(const Q& q, const KVCacheView<K, V>& cache, const AnyView& out) {
  Call call{};
  call.decode_rows = decode_rows<Kernel>();
  lower_tensors(call.p, q, cache, out);
  return call;
}

}  // namespace FOVEA_ABI
}  // namespace fovea::detail::gpu
