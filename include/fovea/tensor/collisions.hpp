// Whether two indices of strided views land on one byte.
//
// Each question becomes: do so many steps, along each of some axes, add up to a distance? That is
// a knapsack problem, but where axes nest or interleave, each leaves a search one or two choices.
#pragma once

#include "fovea/tensor/tensor.hpp"

namespace fovea::detail::FOVEA_ABI {

constexpr Index gcd(Index a, Index b) { return b == 0 ? a : gcd(b, a % b); }

class Steps {
 public:
  // Allows up to `most` steps of `stride`.
  FOVEA_NOINLINE void add(Index stride, Index most) {
    if (stride == 0 || most == 0) return;
    int i = 0;
    while (i < count_ && axes_[i].stride > stride) ++i;
    if (i == count_ || axes_[i].stride != stride) {
      for (int j = count_++; j > i; --j) axes_[j] = axes_[j - 1];
      axes_[i] = {stride, 0};
    }
    axes_[i].most += most;
  }

  // Also true if the strides are so tangled that a few milliseconds do not settle it.
  bool may_add_up_to(Index distance) { return search(0, distance); }

 private:
  struct Axis {
    Index stride, most;
  };

  FOVEA_NOINLINE bool search(int first, Index distance) {
    if (first == count_ || distance < 0) return distance == 0;
    const auto [stride, most] = axes_[first];
    Index reach = 0, divisor = stride;  // of the later axes; of all
    for (int i = first + 1; i < count_; ++i) {
      reach += axes_[i].stride * axes_[i].most;
      divisor = gcd(divisor, axes_[i].stride);
    }
    if (distance % divisor != 0) return false;
    for (Index n = min(most, distance / stride); n >= 0 && distance - n * stride <= reach; --n) {
      if (--budget_ < 0 || search(first + 1, distance - n * stride)) return true;
    }
    return false;
  }

  Axis axes_[9]{};  // by falling stride
  int count_ = 0, budget_ = 1 << 18;
};

// For a view that has passed check_input, and has no broadcast axis.
inline bool may_collide(const Tensor& t) {
  // Of two such indices, one is further along the widest axis on which they differ.
  for (int widest = 0; widest < 4; ++widest) {
    const auto is_narrower = [&](int axis) {
      return t.stride[axis] < t.stride[widest] ||
             (t.stride[axis] == t.stride[widest] && axis > widest);
    };
    Index reach = 0;
    for (int axis = 0; axis < 4; ++axis)
      reach += is_narrower(axis) ? t.stride[axis] * (t.extent[axis] - 1) : 0;
    if (t.extent[widest] == 1 || reach < t.stride[widest]) continue;
    Steps steps;
    steps.add(t.stride[widest], t.extent[widest] - 2);
    for (int axis = 0; axis < 4; ++axis)
      steps.add(t.stride[axis], is_narrower(axis) ? 2 * (t.extent[axis] - 1) : 0);
    if (steps.may_add_up_to(reach - t.stride[widest])) return true;
  }
  return false;
}

// For views that have passed check_input and are not empty. It steps on from a's first byte, and
// back from b's last, which is `distance` further on.
inline bool may_collide(const Tensor& a, const Tensor& b, Index distance) {
  Steps steps;
  for (const Tensor* t : {&a, &b}) {
    for (int axis = 0; axis < 3; ++axis)
      steps.add(bytes_of(t->dtype, t->stride[axis]), t->extent[axis] - 1);
    const Index size = info_of(t->dtype).element_bytes;
    steps.add(size * t->stride.feature, bytes_of(t->dtype, t->extent.feature) / size - 1);
    steps.add(1, size - 1);
  }
  return steps.may_add_up_to(distance);
}

}  // namespace fovea::detail::FOVEA_ABI
