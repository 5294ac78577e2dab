#include <algorithm>
#include <new>

#include "cuda/runtime.hpp"

namespace device {

const bool is_twin = true;

char* allocate(std::size_t bytes) {
  return static_cast<char*>(operator new (bytes, std::align_val_t{16}));
}
void release(char* memory) { operator delete (memory, std::align_val_t{16}); }

void copy(void* to, const void* from, std::size_t bytes) {
  std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
}

std::function<void()> capture(const std::function<void(void*)>& work) {
  return [work] { work(nullptr); };
}

}  // namespace device
