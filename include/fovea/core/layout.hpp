// Layout tags. Each spells its axes, outermost first: Batch, Heads, Sequence, head Dim.
#pragma once

#include "fovea/core/config.hpp"

namespace fovea {

enum class Layout : int { BSHD, BHSD, BHDS };

struct BSHD {  // token-major
  static constexpr Layout value = Layout::BSHD;
};

struct BHSD {  // head-major
  static constexpr Layout value = Layout::BHSD;
};

struct BHDS {  // feature-major, or "transposed"
  static constexpr Layout value = Layout::BHDS;
};

inline namespace FOVEA_ABI {

constexpr const char* name(Layout layout) {
  switch (layout) {
    case Layout::BSHD: return "BSHD";
    case Layout::BHSD: return "BHSD";
    case Layout::BHDS: return "BHDS";
  }
  return "unknown";
}

}  // namespace FOVEA_ABI
}  // namespace fovea
