// Plain loops of 16 lanes with every kind of narrow dot: the definition of those in isa/traits.hpp.
#pragma once

#include "fovea/isa/portable.hpp"

namespace fovea::detail::FOVEA_ABI {

struct EveryDot : Portable<16> {
  static constexpr bool has_i16_dots = true;
  static constexpr bool has_i8_dots = true;
  static constexpr bool has_bf16_dots = true;
  static constexpr bool interleaves_halves = true;

  static Vec dot_i16(Vec a, Vec b, Vec sum) { return dot<std::int16_t, std::int16_t>(a, b, sum); }
  // One word for all lanes, in the form that dot_i8 takes best as its second operand.
  static Vec word(float x) { return splat(x); }
  static Vec dot_i8(Vec a, Vec b, Vec sum) { return dot<std::uint8_t, std::int8_t>(a, b, sum); }

  static Vec dot_bf16(Vec a, Vec b, Vec sum) {
    const auto half = [](Vec x, int shift) {
      return on_bits([&](std::uint32_t bits) { return bits >> shift << 16; }, x);
    };
    return fma(half(a, 0), half(b, 0), fma(half(a, 16), half(b, 16), sum));
  }

  static Vec from_integers(Vec x) {
    return each([&](int i) { return static_cast<float>(bit_cast<std::int32_t>(x.lane[i])); });
  }

  // Rounds both to nearest even.
  static Vec join_bf16(Vec low, Vec high) {
    return each([&](int i) {
      return bit_cast<float>(bf16(low.lane[i]).bits | std::uint32_t{bf16(high.lane[i]).bits} << 16);
    });
  }

  // For int16 dots: two bytes to a lane.
  static Vec load_shorts(const std::int8_t* from) {
    return each([&](int i) {
      const std::int16_t shorts[] = {from[2 * i],
                                     from[2 * i + 1]};  // NOLINT(bugprone-signed-char-misuse)
      return bit_cast<float>(shorts);
    });
  }

  // For int8 dots: quad j is the 16 bytes at data + rows[j * step].
  static Vec load_quads(const Index* rows, int step, const char* data) {
    Vec x;
    for (int j = 0; j < lanes / 4; ++j) copy_bytes(x.lane + 4 * j, data + rows[j * step], 16);
    return x;
  }

  // Likewise: byte j of lane i is data[rows[j * step] + vector * lanes + i], within 16 bytes.
  static Vec load_interleaved(const Index* rows, int step, const char* data, int /*vector*/) {
    return each([&](int i) {
      const char bytes[] = {data[rows[0] + i], data[rows[step] + i], data[rows[2 * step] + i],
                            data[rows[3 * step] + i]};
      return bit_cast<float>(bytes);
    });
  }

  // Two of those in fewer instructions, for the bytes from `part` vectors on and from 16 further
  // on. Their quads take turns, so deal<2> parts them again.
  static void interleave_halves(const Index* rows, int step, const char* data, int /*part*/,
                                Vec* to) {
    for (int quad = 0; quad < 8; ++quad) {
      const Vec half = load_interleaved(rows, step, data + quad % 2 * 16, 0);
      copy_bytes(to[quad / 4].lane + quad % 4 * 4, half.lane + quad / 2 * 4, 16);
    }
  }

 private:
  // Integer sums wrap.
  template <class A, class B>
  static Vec dot(Vec a, Vec b, Vec sum) {
    const auto add = [](std::uint32_t x, std::uint32_t y, std::uint32_t total) {
      for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(A))
        total +=
            static_cast<std::uint32_t>(static_cast<A>(x >> shift) * static_cast<B>(y >> shift));
      return total;
    };
    return on_bits(add, a, b, sum);
  }
};

}  // namespace fovea::detail::FOVEA_ABI
