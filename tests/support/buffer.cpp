#include "support/buffer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace support {
namespace {

int64_t bytes_of_32(DType dtype) {
  constexpr int64_t sizes[] = {128, 64, 64, 34, 18, 32, 32, 128, 256, 20, 22, 24, 18, 32};
  return sizes[static_cast<int>(dtype)];
}

bool is_block(DType dtype) { return bytes_of_32(dtype) % 32 != 0; }

int64_t bytes_for(DType dtype, int64_t scalars) {
  return (is_block(dtype) ? scalars / 32 * 32 : scalars) * bytes_of_32(dtype) / 32;
}

template <class T>
void put(unsigned char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

double largest(const double* first, const double* last) {
  double size = 0;
  for (; first != last; ++first) {
    if (!std::isfinite(*first)) return std::nan("");
    size = std::max(size, std::abs(*first));
  }
  return size;
}

int code_of(double value, double step) {
  return step > 0 && std::isfinite(value) ? static_cast<int>(std::lround(value / step)) : 0;
}

// Scales take both signs, as ggml's do, and codes stay clear of the ends of their range.
void put_nibbles(unsigned char* block, DType dtype, const double* x) {
  const bool five = dtype == DType::q5_0 || dtype == DType::q5_1;
  const int zero = five ? 16 : 8;
  const double step = largest(x, x + 32) / (dtype == DType::iq4_nl ? 113 : zero - 1);
  const int sign = *x < 0 ? -1 : 1;
  const int64_t size = bytes_of_32(dtype);
  std::fill_n(block, size, 0);
  put(block, fovea::f16(static_cast<float>(sign * step)));
  // Off centre by a part of a step, so that a kernel that drops it is wrong.
  const bool has_least = dtype == DType::q4_1 || dtype == DType::q5_1;
  const double shift = has_least && x[0] != x[1] ? step / 3 : 0;
  if (has_least) put(block + 2, fovea::f16(static_cast<float>(shift - sign * step * zero)));
  for (int i = 0; i < 32; ++i) {
    int code = sign * code_of(x[i] - shift, step);
    if (dtype == DType::iq4_nl) {
      const int* const steps = reference::iq4_nl_steps;
      code = static_cast<int>(std::lower_bound(steps, steps + 15, code) - steps);
    } else {
      code += zero;
    }
    block[size - 16 + i % 16] |= static_cast<unsigned char>(code % 16 << i / 16 * 4);
    if (five) block[size - 20 + i / 8] |= static_cast<unsigned char>(code / 16 << i % 8);
  }
}

}  // namespace

Buffer::Buffer(const Format& format, const Extents& extents) {
  allocate(format, extents);
  if (format.dtype == DType::fp8_e4m3) format_.zero_points = false;
  if (format.dtype != DType::i8 && (format.dtype != DType::fp8_e4m3 || !format.zero_points)) return;
  const Extents per_token{extents.batch, extents.head, extents.token, 1};
  sides_.emplace_back().allocate({DType::f32, Layout::BSHD, format.spacing}, per_token);
  if (format_.zero_points)
    sides_.emplace_back().allocate({DType::i8, format.layout, format.spacing}, per_token);
}

void Buffer::allocate(const Format& format, const Extents& extents) {
  format_ = format;
  extents_ = extents;
  given_ = true;
  const fovea::Dims dims = reference::in_layout(format.layout, extents.batch, extents.head,
                                                extents.token, extents.feature);
  const int64_t unit = is_block(format.dtype) ? 32 : 1;
  const int64_t slack = format.spacing == Spacing::packed ? 0 : unit;
  std::array<int64_t, 4> strides{};
  int64_t stride = format.spacing == Spacing::gaps && unit == 1 ? 2 : 1;
  int64_t last = 0;
  bool empty = false;
  for (int axis = 3; axis >= 0; --axis) {
    strides.at(static_cast<std::size_t>(axis)) = stride;
    last += (dims[axis] - 1) * stride;
    stride = stride * dims[axis] + slack;
    empty = empty || dims[axis] == 0;
  }
  strides_ = strides;
  start_ = empty ? 0 : bytes_for(format.dtype, slack);
  memory_.assign(static_cast<std::size_t>(empty ? 0 : start_ + bytes_for(format.dtype, last + 1)),
                 0xff);
}

AnyView Buffer::view() const {
  if (!given_) return {};
  return {const_cast<unsigned char*>(memory_.data()) + start_, format_.dtype, format_.layout,
          reference::in_layout(format_.layout, extents_.batch, extents_.head, extents_.token,
                               extents_.feature),
          strides_};
}

Scaled Buffer::scaled() const {
  return {view(), sides_.empty() ? AnyView{} : sides_[0].view(),
          sides_.size() < 2 ? AnyView{} : sides_[1].view()};
}

unsigned char* Buffer::at(const Place& place, int64_t feature) {
  return memory_.data() + start_ +
         bytes_for(format_.dtype, reference::offset_of(view(), place, feature));
}

void Buffer::set(const Place& place, const Values& row) {
  if (is_block(format_.dtype)) return set_blocks(place, row);
  double step = 1;
  int zero_point = 0;
  if (!sides_.empty()) {
    step = static_cast<float>(largest(row.data(), row.data() + row.size()) / 100);
    sides_[0].set(place, {step});
    if (format_.zero_points)
      zero_point = static_cast<int>((place.token * 7 + place.head * 3) % 41 - 20);
    if (format_.zero_points) sides_[1].set(place, {static_cast<double>(zero_point)});
  }
  const int64_t pitch = bytes_for(format_.dtype, strides_[format_.layout == Layout::BHDS ? 2 : 3]);
  int64_t offset = 0;
  unsigned char* const first = at(place, 0);
  for (const double wide : row) {
    const auto value = static_cast<float>(wide);
    switch (format_.dtype) {
      case DType::f32: put(first + offset, value); break;
      case DType::f16: put(first + offset, fovea::f16(value)); break;
      case DType::bf16: put(first + offset, fovea::bf16(value)); break;
      case DType::boolean: put(first + offset, wide != 0); break;
      case DType::i32: put(first + offset, static_cast<std::int32_t>(wide)); break;
      case DType::i64: put(first + offset, static_cast<int64_t>(wide)); break;
      case DType::fp8_e4m3:
        put(first + offset, fovea::fp8_e4m3(step > 0 ? static_cast<float>(wide / step) : 0));
        break;
      default: put(first + offset, static_cast<std::int8_t>(code_of(wide, step) + zero_point));
    }
    offset += pitch;
  }
}

void Buffer::set_blocks(const Place& place, const Values& row) {
  for (int64_t first = 0; first < extents_.feature; first += 32) {
    const double* x = row.data() + first;
    unsigned char* block = at(place, first);
    if (format_.dtype != DType::q8_0) {
      put_nibbles(block, format_.dtype, x);
      continue;
    }
    const double step = largest(x, x + 32) / 127;
    put(block, fovea::f16(static_cast<float>(step)));
    for (int i = 0; i < 32; ++i) block[2 + i] = static_cast<unsigned char>(code_of(x[i], step));
  }
}

void Buffer::set_all(const std::function<double(const Place&, int64_t)>& value) {
  Values row(static_cast<std::size_t>(extents_.feature));
  for_each_place(extents_, [&](const Place& place) {
    int64_t feature = 0;
    for (double& x : row) x = value(place, feature++);
    if (!row.empty()) set(place, row);
  });
}

std::vector<unsigned char> Buffer::bytes() const {
  std::vector<unsigned char> all = memory_;
  for (const Buffer& side : sides_) all.insert(all.end(), side.memory_.begin(), side.memory_.end());
  return all;
}

void Buffer::fill_bytes(unsigned char byte) {
  std::fill(memory_.begin(), memory_.end(), byte);
  for (Buffer& side : sides_) side.fill_bytes(byte);
}

void for_each_place(const Extents& extents, const std::function<void(const Place&)>& visit) {
  for (int64_t batch = 0; batch < extents.batch; ++batch) {
    for (int64_t head = 0; head < extents.head; ++head) {
      for (int64_t token = 0; token < extents.token; ++token) visit({batch, head, token});
    }
  }
}

}  // namespace support
