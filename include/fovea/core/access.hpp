// How the library reaches the plain struct inside a public class, whose signatures do not name it.
#pragma once

#include "fovea/core/config.hpp"

namespace fovea::detail {

struct Access {
  template <class Public>
  FOVEA_INLINE static auto& contents(Public& object) {
    return object.contents_;
  }
};

template <class Public>
FOVEA_INLINE auto& contents_of(Public&& object) {
  return Access::contents(object);
}

}  // namespace fovea::detail
