// The little of the CUDA runtime that the tests need: gpu/runtime.cu, or else twin_runtime.cpp.
#pragma once

#include <cstddef>
#include <functional>

namespace device {

extern const bool is_twin;

// Aligned to 16 bytes or more, and of exactly this size, so that a sanitizer sees any overrun.
char* allocate(std::size_t bytes);
void release(char* memory);

// In either direction, after all the work so far.
void copy(void* to, const void* from, std::size_t bytes);

// Captures work(stream) in a CUDA graph, and returns what launches it. The twin calls `work` again.
std::function<void()> capture(const std::function<void(void*)>& work);

}  // namespace device
