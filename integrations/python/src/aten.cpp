// It runs no Python code, which would cost more than a short call, and outside enabled() it does
// not take the GIL.
#include "aten.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <atomic>
#include <cmath>

#include "errors.hpp"
#include "fovea/fovea.hpp"
#include "tensors.hpp"
#include "threads.hpp"
#include "torch_abi.hpp"

namespace fovea::python {
namespace {

using Slot = TorchAbi::Slot;
using Handle = TorchAbi::Handle;
using detail::bit_cast;

// What PyTorch has on this CPU.
struct Rival {
  bool amx_bf16, amx_f16, tuned_mkl;
} rival;

bool is_faster_in_pytorch(const AnyView& q, std::int64_t kv_heads, std::int64_t keys,
                          bool unmasked) {
  const std::int64_t queries = q.extents()[2], dim = q.extents()[3];
  const DType type = q.dtype();
  // Fovea lacks AMX, which pays once the queries fill a tile.
  const bool amx = type == DType::f16 ? rival.amx_f16 : type == DType::bf16 && rival.amx_bf16;
  if (amx && queries >= 16) return true;
  if (!rival.tuned_mkl || type == DType::bf16) return false;
  // MKL fills its vectors with keys. Flash needs rows for that, and Decode features.
  const bool few = dim < 16 ? queries < 40 : dim < 64 && queries > 5 && queries < 25;
  if (few && keys >= 64 && kv_heads == q.extents()[1]) return true;
  return type == DType::f32 && unmasked && dim >= 512 && queries >= 256;  // two plain GEMMs
}

// The Python objects live as long as the process, and need the GIL.
std::optional<TorchAbi> torch;
nb::handle calls, fallbacks;
nb::handle blocks;  // whether it is fast, by thread, and under None for those with no block
std::atomic<bool> any_block{false};

// Whether it is fast, while a caller wants Fovea in this thread alone.
thread_local std::optional<bool> asked;
thread_local std::int64_t answers = 0;

std::optional<bool> is_fast_here() {
  if (asked || !any_block) return asked;
  const nb::gil_scoped_acquire gil;
  PyObject* own = PyDict_GetItem(blocks.ptr(), nb::int_(PyThread_get_thread_ident()).ptr());
  if (own == nullptr) own = PyDict_GetItem(blocks.ptr(), Py_None);
  return own != nullptr ? std::optional(own == Py_True) : std::nullopt;
}

void count(nb::handle counter, const char* name) {
  const nb::str key(name);
  const nb::handle before = PyDict_GetItem(counter.ptr(), key.ptr());
  PyDict_SetItem(counter.ptr(), key.ptr(),
                 nb::int_(before ? PyLong_AsLongLong(before.ptr()) + 1 : 1).ptr());
}

// The backward kernel subtracts the log-sum-exp from scores that may all be -inf.
void zero_empty_rows(float* lse, std::int64_t rows) {
  for (float* x = lse; x != lse + rows; ++x) *x = *x == -detail::infinity ? 0 : *x;
}

// Its axis of 1, if it is one, stands for so many.
AnyView spread(const AnyView& x, std::size_t axis, std::int64_t size) {
  std::array n{x.extents()[0], x.extents()[1], x.extents()[2], x.extents()[3]};
  if (n.at(axis) != 1) return x;
  n.at(axis) = size;
  return {x.data(), x.dtype(), x.layout(), n, x.strides()};
}

// One call of aten::_scaled_dot_product_flash_attention_for_cpu, which owns its arguments.
class Call {
 public:
  explicit Call(const Slot* stack)
      : q_(tensor(stack[0])),
        k_(tensor(stack[1])),
        v_(tensor(stack[2])),
        mask_(tensor(unwrap(stack[5]).value_or(0))),
        dropout_(bit_cast<double>(stack[3])),
        is_causal_((stack[4] & 0xff) != 0) {
    if (const auto bits = unwrap(stack[6])) scale_ = bit_cast<double>(*bits);
  }

  // Returns null, or the reason to leave it to PyTorch.
  const char* on_fovea(bool fast) {
    if (dropout_ != 0) return "dropout";
    for (const auto* x : {&q_, &k_, &v_}) {
      if (std::int64_t axes = 0; torch->axes(x->get(), &axes) != 0 || axes != 4) return "shape";
    }
    const AnyView q = torch->view(q_.get()), k = torch->view(k_.get()), v = torch->view(v_.get());
    const AnyView mask = torch->view(mask_.get());
    if (!q.given() || !k.given() || !v.given() || q.dtype() != k.dtype() ||
        q.dtype() != v.dtype() || (mask_ && !mask.given()))
      return "dtype";
    const std::int64_t batch = q.extents()[0], heads = q.extents()[1], tokens = q.extents()[2];
    const std::int64_t keys = k.extents()[2];
    if (is_faster_in_pytorch(q, k.extents()[1], keys, !mask_ && !is_causal_)) return "speed";
    Options options;
    options.scale = scale_;
    if (!std::isfinite(options.scale.value_or(1))) return "scale";
    if (!allocate(batch, heads, tokens)) return "shape";
    auto* const lse = static_cast<float*>(const_cast<void*>(torch->view(lse_.get()).data()));
    options.lse = view<BSHD>(lse, {batch, tokens, heads, 1});
    options.kv_len = keys;
    options.q_pos = 0;
    options.precision = fast ? Precision::fast : Precision::exact;
    options.mask = is_causal_ ? Mask::causal() : Mask::none();
    options.dense_mask = spread(mask, 3, keys);
    std::uint32_t threads = 1;
    if (!is_tiny(q, keys)) torch->threads(&threads);
    const KVCacheView cache{spread(k, 0, batch), spread(v, 0, batch)};
    if (!attention(q, cache, torch->view(out_.get()), options, Threads(static_cast<int>(threads)))
             .ok())
      return "shape";
    if (mask_) zero_empty_rows(lse, batch * heads * tokens);
    return nullptr;
  }

  bool on_pytorch() {
    Handle mask = mask_.get(), out = nullptr, lse = nullptr;
    out_.reset(), lse_.reset();
    const auto code =
        torch->flash(q_.get(), k_.get(), v_.get(), dropout_, is_causal_, mask_ ? &mask : nullptr,
                     scale_ ? &*scale_ : nullptr, &out, &lse);
    out_.reset(out), lse_.reset(lse);
    return code == 0;
  }

  void give_results(Slot* stack) {
    stack[0] = reinterpret_cast<Slot>(out_.release());
    stack[1] = reinterpret_cast<Slot>(lse_.release());
  }

 private:
  // NOLINTBEGIN(performance-no-int-to-ptr): the ABI passes addresses as integers.
  static TorchAbi::Tensor tensor(Slot slot) { return torch->own(reinterpret_cast<Handle>(slot)); }

  static std::optional<Slot> unwrap(Slot optional) {
    if (optional == 0) return {};
    const Slot value = *reinterpret_cast<Slot*>(optional);
    torch->drop_slot(reinterpret_cast<Slot*>(optional));
    return value;
  }
  // NOLINTEND(performance-no-int-to-ptr)

  // With the strides that PyTorch's own kernel gives them.
  bool allocate(std::int64_t batch, std::int64_t heads, std::int64_t tokens) {
    const std::int64_t sizes[] = {batch, heads, tokens}, strides[] = {tokens * heads, 1, heads};
    Handle lse = nullptr, q = nullptr;
    if (torch->empty_strided(3, sizes, strides, torch->f32, torch->cpu, 0, &lse) != 0) return false;
    lse_.reset(lse);
    if (torch->share(q_.get(), &q) != 0) return false;
    Slot stack[6] = {reinterpret_cast<Slot>(q)};
    if (torch->dispatch("aten::empty_like", "", stack, TorchAbi::version) != 0) return false;
    out_ = tensor(stack[0]);
    return true;
  }

  TorchAbi::Tensor q_, k_, v_, mask_, out_ = tensor(0), lse_ = tensor(0);
  double dropout_;
  bool is_causal_;
  std::optional<double> scale_;
};

[[gnu::noinline]] bool answer(Slot* stack) {
  Call call(stack);
  const char* reason = "";
  if (const std::optional<bool> fast = is_fast_here()) {
    reason = call.on_fovea(*fast);
    ++answers;
    const nb::gil_scoped_acquire gil;
    count(calls, reason == nullptr ? "fovea" : "pytorch");
    if (reason != nullptr) count(fallbacks, reason);
  }
  if (reason != nullptr && !call.on_pytorch()) return false;
  call.give_results(stack);
  return true;
}

// PyTorch throws, through a frame with nothing to clean up: a wheel has a C++ runtime of its own.
void kernel(Slot* stack, Slot /*arguments*/, Slot /*results*/) {
  if (!answer(stack)) torch->throw_unless(false, __func__, __FILE__, __LINE__, torch->last_error());
}

void register_kernel(nb::handle address_of, nb::dict all_calls, nb::dict all_fallbacks) {
  torch = TorchAbi{address_of};
  calls = all_calls.release(), fallbacks = all_fallbacks.release();
  Handle library = nullptr;
  if (torch->library("aten", "CPU", __FILE__, __LINE__, &library) != 0 ||
      torch->implement(library, "_scaled_dot_product_flash_attention_for_cpu", kernel,
                       TorchAbi::version) != 0)
    throw Error(std::string("Fovea could not register its kernel: ") + torch->last_error());
}

}  // namespace

void bind_aten(nb::module_& m) {
  m.def("_register_kernel", register_kernel);
  m.def("_set_blocks", [](nb::dict open) {
    any_block = nb::len(open) > 0;
    std::exchange(blocks, open.release()).dec_ref();
  });
  m.def(
      "_ask",
      [](std::optional<bool> fast) { return std::pair(std::exchange(asked, fast), answers); },
      nb::arg("fast").none());
  m.def("_set_rival", [](bool amx_bf16, bool amx_f16, bool tuned_mkl) {
    rival = {amx_bf16, amx_f16, tuned_mkl};
  });
  m.def("_is_faster_in_pytorch", [](nb::handle q, std::int64_t kv_heads, std::int64_t keys,
                                    bool unmasked) {
    return is_faster_in_pytorch(Borrowed(Negated::copy).view("q", q), kv_heads, keys, unmasked);
  });
}

}  // namespace fovea::python
