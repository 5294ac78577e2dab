// How a kernel chooses its products: by the first rule of a table that holds.
#pragma once

#include "fovea/product/interface.hpp"

namespace fovea::detail::FOVEA_ABI {

// What a rule may need of a call, and of the tensor that its product reads.
namespace need {
inline constexpr unsigned rounding_to_bf16 = 1;         // fast, or every tensor is bf16
inline constexpr unsigned fast = 2 | rounding_to_bf16;  // Precision::fast
inline constexpr unsigned rows = 4, columns = 8;        // features are neighbours, or keys are
inline constexpr unsigned whole_blocks = 16;            // the head dim is a multiple of 32
inline constexpr unsigned no_zero_points = 32;          // they would magnify a rounding
inline constexpr unsigned many_rows = 64;   // they fill 48 lanes, to repay packing a tile
inline constexpr unsigned many_keys = 128;  // 64 in sight, to repay rounding the queries
}  // namespace need

inline unsigned facts_of(const Problem& p, const Sequence& s, const Operand& x, Index lanes) {
  const auto when = [](bool holds, unsigned fact) { return holds ? fact : 0; };
  const auto is_bf16 = [](const Tensor& t) { return t.dtype == DType::bf16; };
  const bool all_bf16 =
      is_bf16(p.q.values) && is_bf16(p.k.values) && is_bf16(p.v.values) && is_bf16(p.out);
  return when(p.precision == Precision::fast, need::fast) | when(all_bf16, need::rounding_to_bf16) |
         (is_feature_major(x.values) ? need::columns : need::rows) |
         when(x.values.extent.feature % quant_block == 0, need::whole_blocks) |
         when(!x.zero_points.given, need::no_zero_points) |
         when(round_up(s.q_len * p.group, lanes) >= 48, need::many_rows) |
         when(visible_keys(p, s, {0, 1}).count() >= 64, need::many_keys);
}

// `Applies` to the ISA and the format, and so is known when compiling.
template <class Product, bool Applies = true, unsigned Needs = 0>
struct Rule {};

template <class... All>
struct Rules;

template <class... Products, bool... Applies, unsigned... Needs>
struct Rules<Rule<Products, Applies, Needs>...> {
  // Calls visit(product). No rule is compiled that an earlier one always beats on format F.
  template <class F, class Visit>
  FOVEA_INLINE static void choose(unsigned facts, const Visit& visit) {
    among<F>(std::index_sequence_for<Products...>{}, facts, visit);
  }

 private:
  template <class F>
  static constexpr bool can_win(std::size_t rule) {
    constexpr bool applies[] = {Applies...};
    constexpr unsigned needs[] = {Needs...};
    const unsigned known = needs[rule] | (F::token_scales ? 0 : need::no_zero_points);
    for (std::size_t i = 0; i < rule; ++i) {
      if (applies[i] && (needs[i] & ~known) == 0) return false;
    }
    return applies[rule];
  }

  template <class F, std::size_t... I, class Visit>
  FOVEA_INLINE static void among(std::index_sequence<I...>, unsigned facts, const Visit& visit) {
    (void)((((Needs & ~facts) == 0) && take<Products, can_win<F>(I)>(visit)) || ...);
  }

  template <class Chosen, bool Compiled, class Visit>
  FOVEA_INLINE static bool take([[maybe_unused]] const Visit& visit) {
    if constexpr (Compiled) visit(Chosen{});
    return Compiled;
  }
};

// `Static` is the element type of `x`, or void for any.
template <class Isa, class Operands, template <class...> class Table, class Static>
Method<Operands> choose_method(const Problem& p, const Sequence& s, const Operand& x) {
  const unsigned facts = facts_of(p, s, x, Isa::lanes);
  Method<Operands> chosen{};
  with_format<as_cache, Static>(x.values.dtype, [&](auto format) {
    using F = decltype(format);
    Table<Isa, F>::template choose<F>(facts, [&](auto product) {
      using P = decltype(product);
      constexpr int most = P::row_steps;
      chosen = {{P::name, P::tile_rows, P::tile_columns},
                P::any_size,
                P::template read<Isa, F>,
                P::pack_queries,
                P::pack_tile,
                P::pack_weights,
                {P::template multiply<1>, P::template multiply<min(2, most)>,
                 P::template multiply<min(3, most)>, P::template multiply<min(4, most)>}};
    });
  });
  return chosen;
}

}  // namespace fovea::detail::FOVEA_ABI
