// PyTorch's conventions are applied here, since in Python they would cost more than a short call.
#include "aten.hpp"

#include <nanobind/stl/optional.h>

#include "errors.hpp"
#include "fovea/fovea.hpp"
#include "tensors.hpp"
#include "threads.hpp"

namespace fovea::python {
namespace {

using nb::handle;

// One column stands for every key. Its stride is 0.
AnyView spread(const AnyView& mask, std::int64_t keys) {
  const Dims& n = mask.extents();
  if (n[3] != 1) return mask;
  return {mask.data(), mask.dtype(), Layout::BHSD, {n[0], n[1], n[2], keys}, mask.strides()};
}

// The backward kernel subtracts the log-sum-exp from scores that may all be -inf.
void zero_empty_rows(const AnyView& lse) {
  const detail::Tensor rows = detail::lower(lse);
  for (std::int64_t batch = 0; batch < rows.extent.batch; ++batch) {
    for (std::int64_t token = 0; token < rows.extent.token; ++token) {
      for (std::int64_t head = 0; head < rows.extent.head; ++head) {
        auto& x = detail::element<float>(rows, batch, head, token);
        if (x == -detail::infinity) x = 0;
      }
    }
  }
}

void aten_attention(handle query, handle key, handle value, handle out, handle lse, handle mask,
                    bool is_causal, std::optional<float> scale, bool fast, int threads) {
  Borrowed in(Negated::resolved);
  const AnyView output = in.view("out", out);
  const std::int64_t batch = detail::max(output.extents()[0], 1);
  const AnyView q = in.view("q", query, batch);
  const KVCacheView cache{in.view("k", key, batch), in.view("v", value, batch)};
  const std::int64_t keys = cache.k.extents()[2];
  Options options;
  options.kv_len = keys;
  options.q_pos = 0;
  options.scale = scale;
  options.precision = fast ? Precision::fast : Precision::exact;
  options.mask = is_causal ? Mask::causal() : Mask::none();
  options.dense_mask = spread(in.mask(mask), keys);
  options.lse = in.lse("lse", lse);
  without_gil([&] {
    const Status status =
        attention(q, cache, output, options, Threads(is_tiny(q, keys) ? 1 : threads));
    if (status.ok() && options.dense_mask.given()) zero_empty_rows(options.lse);
    return status;
  });
}

}  // namespace

void bind_aten(nb::module_& m) {
  using nb::arg;
  m.def("_aten_attention", aten_attention, arg("query"), arg("key"), arg("value"), arg("out"),
        arg("lse").none(), arg("mask").none(), arg("is_causal"), arg("scale").none(), arg("fast"),
        arg("threads"));
}

}  // namespace fovea::python
