// ExecuTorch's tensors as views. A call refuses the view of another rank or type.
#pragma once

#include <executorch/runtime/kernel/kernel_includes.h>

#include <optional>

#include "fovea/fovea.hpp"

namespace fovea::executorch_ops {

using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using OptionalTensor = std::optional<Tensor>;

inline constexpr auto unknown_type = static_cast<DType>(-1);

inline DType type_of(const Tensor& t) {
  switch (t.scalar_type()) {
    case ScalarType::Float: return DType::f32;
    case ScalarType::Half: return DType::f16;
    case ScalarType::BFloat16: return DType::bf16;
    case ScalarType::Char: return DType::i8;
    case ScalarType::Bool: return DType::boolean;
    default: return unknown_type;
  }
}

// [batch, tokens, heads, features], or with `seq_dim_2` [batch, heads, tokens, features].
inline AnyView view_of(const Tensor& t, bool seq_dim_2) {
  const Layout layout = seq_dim_2 ? Layout::BHSD : Layout::BSHD;
  if (t.dim() != 4) return view(nullptr, type_of(t), layout, {-1, -1, -1, -1});
  const auto step = t.strides();
  return view(t.mutable_data_ptr(), type_of(t), layout,
              {t.size(0), t.size(1), t.size(2), t.size(3)}, {step[0], step[1], step[2], step[3]});
}

inline AnyView view_of(const OptionalTensor& t, bool seq_dim_2) {
  return t.has_value() ? view_of(*t, seq_dim_2) : AnyView{};
}

// [queries, keys], for every batch and head.
inline AnyView mask_view(const Tensor& t) {
  if (t.dim() != 2) return view(nullptr, type_of(t), Layout::BHSD, {-1, -1, -1, -1});
  return view(t.const_data_ptr(), type_of(t), Layout::BHSD, {1, 1, t.size(0), t.size(1)},
              {0, 0, t.strides()[0], t.strides()[1]});
}

inline std::int64_t tokens_of(const AnyView& x) {
  return x.extents()[x.layout() == Layout::BHSD ? 2 : 1];
}

}  // namespace fovea::executorch_ops
