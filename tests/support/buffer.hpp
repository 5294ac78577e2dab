// A tensor that owns its memory. It is allocated to the byte, so that ASan sees any overrun, and
// starts as all ones, which is NaN in every floating format.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "reference/reference.hpp"

namespace support {

using fovea::AnyView;
using fovea::DType;
using fovea::Layout;
using reference::Place;
using reference::Scaled;
using reference::Values;
using std::int64_t;

enum class Spacing {
  packed,
  padded,  // slack after each axis, and a start that is not aligned to a vector
  gaps,    // the same, with an innermost stride of 2
};

struct Format {
  DType dtype = DType::f32;
  Layout layout = Layout::BHSD;
  Spacing spacing = Spacing::packed;
  bool zero_points = false;  // or for fp8, scales
};

struct Extents {
  int64_t batch, head, token, feature;
};

class Buffer {
 public:
  Buffer() = default;
  Buffer(const Format& format, const Extents& extents);

  AnyView view() const;  // writable
  Scaled scaled() const;
  const Extents& extents() const { return extents_; }

  Values get(const Place& place) const { return reference::read_row(scaled(), place); }

  // Quantizes in a way of its own: tests compare with what is stored.
  void set(const Place& place, const Values& row);
  void set_all(const std::function<double(const Place&, int64_t feature)>& value);

  // Side tensors included.
  std::vector<unsigned char> bytes() const;
  void fill_bytes(unsigned char byte);

 private:
  void allocate(const Format& format, const Extents& extents);
  void set_blocks(const Place& place, const Values& row);
  unsigned char* at(const Place& place, int64_t feature);

  Format format_;
  Extents extents_{};
  fovea::Dims strides_;
  int64_t start_ = 0;
  std::vector<unsigned char> memory_;
  std::vector<Buffer> sides_;  // scales, then zero points
  bool given_ = false;
};

// Calls `visit` for each token and head.
void for_each_place(const Extents& extents, const std::function<void(const Place&)>& visit);

}  // namespace support
