// Carves buffers out of a worker's scratch. With no memory it only measures, so the code that
// lays a kernel's scratch out is also what sizes it.
#pragma once

#include "fovea/core/arithmetic.hpp"

namespace fovea::detail::FOVEA_ABI {

class Arena {
 public:
  explicit Arena(char* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(Index count) {
    char* const first = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * Index{sizeof(T)}, cache_line);
    return reinterpret_cast<T*>(first);
  }

  Index used() const { return used_; }

 private:
  char* memory_;
  Index used_ = 0;
};

template <class Buffers, class... Sizes>
Index bytes_for(const Sizes&... sizes) {
  return Buffers{Arena(), sizes...}.arena.used();
}

}  // namespace fovea::detail::FOVEA_ABI
