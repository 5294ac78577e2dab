// The result of every call that can fail.
#pragma once

#include <cstdio>

#include "fovea/core/access.hpp"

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

class [[nodiscard]] Status {
 public:
  FOVEA_INLINE Status() = default;

  FOVEA_INLINE bool ok() const { return code() == StatusCode::ok; }
  FOVEA_INLINE StatusCode code() const { return contents_.code; }

  // Names the argument, its value and what was expected. Lives as long as this Status.
  FOVEA_INLINE const char* message() const { return contents_.message; }

 private:
  friend struct detail::Access;
  struct {
    StatusCode code;
    char message[252];
  } contents_{StatusCode::ok, "ok"};
};

namespace detail::FOVEA_ABI {

template <class T>
using Printed = std::conditional_t<std::is_integral_v<T>, long long,
                                   std::conditional_t<std::is_pointer_v<T>, T, double>>;

// Records an error and returns false, so that checks chain with &&. Integers print with %lld.
template <class... Args>
__attribute__((cold)) FOVEA_NOINLINE bool refuse(Status& status, StatusCode code,
                                                 const char* format, Args... args) {
  auto& to = contents_of(status);
  to.code = code;
  (void)std::snprintf(to.message, sizeof to.message, format, static_cast<Printed<Args>>(args)...,
                      "");
  return false;
}

}  // namespace detail::FOVEA_ABI
}  // namespace fovea
