// The result of every call that can fail.
#pragma once

#include <cstdio>

#include "fovea/core/access.hpp"

namespace fovea {

/// Why a call failed. The C API returns the same numbers.
enum class StatusCode : int {
  ok = 0,  ///< The call succeeded.
  /// 1: A required argument is not given, or something that is not empty has null data.
  null_pointer,
  /// 2: An extent or an array's size is out of range, or does not match the other arguments. For
  /// example, a head dim is not 1 to 1024, or `Hq` is not a multiple of `Hkv`.
  bad_shape,
  /// 3: A stride is negative or too large, splits a quantized block, or puts two indices of an
  /// output on one element.
  bad_stride,
  /// 4: An argument cannot have this element type, or its layout is unknown. Also int8 without
  /// scales, and scales or zero points on a type that takes none.
  bad_type,
  /// 5: Both or neither of `kv_len` and `kv_lens` are set, a length is negative or more than the
  /// cache holds, or a sequence's queries see more than 2^32 keys.
  bad_length,
  /// 6: Two of `q_pos`, `q_positions` and `token_positions` are set, a query position is beyond
  /// 2^60 in size, or append() would write outside the sequence's capacity.
  bad_position,
  /// 7: A size of a Mask or a ring is out of range, or the mask needs a wider window or more pinned
  /// tokens than the ring keeps.
  bad_window,
  /// 8: A page id, a slot, an offset or an entry of a selection is out of range, offsets fall, or
  /// two new tokens would go to one slot.
  bad_index,
  /// 9: Any other option, a worker count or index, or the name of an ISA is invalid. Also a block
  /// map of another mask, and an empty Plan.
  bad_option,
  /// 10: An output or the workspace overlaps another argument, between its first and last byte.
  /// Also tensors of a cache that share bytes, so that append() would write one over another.
  overlap,
  /// 11: An output, or the target of append(), is a view of const data.
  read_only,
  /// 12: A ring has too few slots for the keys that the queries see, or for the new tokens and
  /// their window. The message says how many it needs.
  ring_too_small,
  /// 13: The caller's Workspace is too small. The message says how many bytes it needs.
  workspace_too_small,
  /// 14: The arguments are valid, but this kernel or back end does not take them, or not together.
  /// For example, `q` is BHDS, or Options::weights is given to kernel::Gqa.
  unsupported,
  /// 15: A workspace, a block map or a call's other scratch could not be allocated.
  out_of_memory,
  /// 16: A CUDA kernel could not be launched. The message includes CUDA's own.
  launch_failed,
  /// 17: append() was given a finite value that the cache cannot hold, or a fixed scale of 0, an
  /// infinity or NaN. The message gives its place, and the limit.
  out_of_range,
};

/// The result of every call that can fail: a code and a message. It never allocates.
class [[nodiscard]] Status {
 public:
  /// Success.
  FOVEA_INLINE Status() = default;

  /// Whether the call succeeded.
  FOVEA_INLINE bool ok() const { return code() == StatusCode::ok; }
  /// The kind of error, or StatusCode::ok.
  FOVEA_INLINE StatusCode code() const { return contents_.code; }

  /// Names the argument, its value and what was expected. Lives as long as this Status.
  FOVEA_INLINE const char* message() const { return contents_.message; }

 private:
  friend struct detail::Access;
  // Doxygen would take the members of an unnamed struct for public ones.
  /// @cond
  struct {
    StatusCode code;
    char message[252];
  } contents_{StatusCode::ok, "ok"};
  /// @endcond
};

namespace detail::FOVEA_ABI {

template <class T>
using Printed = std::conditional_t<std::is_integral_v<T>, long long,
                                   std::conditional_t<std::is_pointer_v<T>, T, double>>;

// Records an error and returns false, so that checks chain with &&. Integers print with %lld.
template <class... Args>
FOVEA_COLD bool refuse(Status& status, StatusCode code, const char* format, Args... args) {
  auto& to = contents_of(status);
  to.code = code;
  (void)std::snprintf(to.message, sizeof to.message, format, static_cast<Printed<Args>>(args)...,
                      "");
  return false;
}

}  // namespace detail::FOVEA_ABI
}  // namespace fovea
