// The result of every call that can fail.
#pragma once

#include <cstdio>
#include <type_traits>

#include "fovea/core/config.hpp"

namespace fovea {

enum class StatusCode : int {
  ok = 0,
  null_pointer,
  bad_shape,
  bad_stride,
  bad_type,
  bad_length,
  bad_position,
  bad_window,
  bad_index,   // a page id, a slot or an offset
  bad_option,  // any other option, or a worker count
  overlap,     // an output overlaps an input
  read_only,   // an output is a view of const data
  ring_too_small,
  workspace_too_small,
  unsupported,  // valid, but not for the kernel that was asked for
  out_of_memory,
  launch_failed,  // of a CUDA kernel
};

namespace detail {
struct StatusWriter;
}

class [[nodiscard]] Status {
 public:
  FOVEA_INLINE Status() = default;

  FOVEA_INLINE bool ok() const { return code_ == StatusCode::ok; }
  FOVEA_INLINE StatusCode code() const { return code_; }

  // Names the argument, its value and what was expected. Lives as long as this Status.
  FOVEA_INLINE const char* message() const { return message_; }

 private:
  friend struct detail::StatusWriter;

  StatusCode code_ = StatusCode::ok;
  char message_[252] = "ok";
};

namespace detail {

struct StatusWriter {
  template <class... Args>
  FOVEA_INLINE static void write(Status& status, StatusCode code, const char* format,
                                 Args... args) {
    status.code_ = code;
    (void)std::snprintf(status.message_, sizeof status.message_, format, printable(args)..., "");
  }

  template <class T>
  FOVEA_INLINE static auto printable(T value) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<long long>(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<double>(value);
    } else {
      return value;
    }
  }
};

inline namespace FOVEA_ABI {

// Records an error and returns false, so that checks chain with &&. Integers print with %lld.
template <class... Args>
__attribute__((cold)) FOVEA_NOINLINE bool refuse(Status& status, StatusCode code,
                                                 const char* format, Args... args) {
  StatusWriter::write(status, code, format, args...);
  return false;
}

}  // namespace FOVEA_ABI
}  // namespace detail
}  // namespace fovea
