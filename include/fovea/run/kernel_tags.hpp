// Names for forcing a kernel, as in attention<kernel::Decode>(...).
#pragma once

namespace fovea::kernel {

struct Auto {};    // Decode or Flash, chosen for each sequence
struct Flash {};   // tiled, with an online softmax: for prefill and chunks
struct Decode {};  // unfused, streaming the cache in place: for one or a few tokens

// These two need <fovea/eigen.hpp>.
struct Gemm {};  // the textbook form; returns the attention weights
struct Gqa {};   // the fast GEMM form

}  // namespace fovea::kernel
