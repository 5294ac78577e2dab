// The entry points of one ISA, for the formats that a call's views can hold.
#pragma once

#include "fovea/append/check_values.hpp"
#include "fovea/append/write_tokens.hpp"
#include "fovea/indexer/rounds.hpp"
#include "fovea/kernels/auto.hpp"
#include "fovea/kernels/merge_rows.hpp"
#include "fovea/linear/conv.hpp"
#include "fovea/linear/kernel.hpp"

namespace fovea::detail::FOVEA_ABI {

// Has the members of a KernelTable, each compiled only if it is used. K and V, or an append's
// source and target, are element types, or void for any.
template <class Isa, class K = void, class V = void>
struct Compiled {
  template <class Tag>
  static constexpr Backend backend() {
    return Worker<Isa>::template backend<Kernel<Isa, Tag>, K, V>();
  }

  static constexpr const char* name = Isa::name;
  static constexpr Backend automatic = backend<kernel::Auto>();
  static constexpr Backend flash = backend<kernel::Flash>(), decode = backend<kernel::Decode>();
  static constexpr WriterBackend writer{ValueCheck<Isa, K>::run, TokenWriter<Isa, K, V>::write};
  static constexpr MergeRows merger = merge_rows<Isa>;
  static constexpr Operation<IndexerProblem> indexer{Indexer<Isa>::worker_bytes,
                                                     Indexer<Isa>::template run<K>};
  static constexpr Operation<LinearProblem> linear{LinearKernel<Isa>::worker_bytes,
                                                   LinearKernel<Isa>::run};
  static constexpr Operation<ConvProblem> conv{ConvKernel<Isa>::worker_bytes, ConvKernel<Isa>::run};

  static constexpr KernelTable table(const char* unit) {
    return {unit, automatic, flash, decode, writer, merger, indexer, linear, conv};
  }
};

}  // namespace fovea::detail::FOVEA_ABI
