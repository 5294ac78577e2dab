// The part of PyTorch's stable C ABI that its kernel needs. It is looked up at run time, so that
// the module builds and imports without PyTorch.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>

#include "fovea/tensor/view.hpp"

namespace fovea::python {

// A function returns 0 if it succeeds.
struct TorchAbi {
  using Handle = void*;        // of a tensor or a library
  using Slot = std::uint64_t;  // an argument or a result: its bits, or if optional a Slot's address
  using Code = std::int32_t;
  using Size = std::int64_t;
  static constexpr Slot version = Slot{2} << 56 | Slot{16} << 48;

  struct Symbol {
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);  // NOLINT(performance-no-int-to-ptr)
    }

    std::uintptr_t address;
  };
  Symbol find(const char* name) const { return {nanobind::cast<std::uintptr_t>(address_of(name))}; }
  Code constant(const char* name) const { return static_cast<Code (*)()>(find(name))(); }

  nanobind::handle address_of;  // a function of a name, for the members below alone

  Code f32 = constant("aoti_torch_dtype_float32"), f16 = constant("aoti_torch_dtype_float16");
  Code bf16 = constant("aoti_torch_dtype_bfloat16"), cpu = constant("aoti_torch_device_type_cpu");
  Code (*dtype)(Handle, Code*) = find("aoti_torch_get_dtype");
  Code (*axes)(Handle, Size*) = find("aoti_torch_get_dim");
  Code (*sizes)(Handle, Size**) = find("aoti_torch_get_sizes");
  Code (*strides)(Handle, Size**) = find("aoti_torch_get_strides");
  Code (*data)(Handle, const void**) = find("torch_get_const_data_ptr");
  Code (*empty_strided)(Size, const Size*, const Size*, Code, Code, Code,
                        Handle*) = find("aoti_torch_empty_strided");
  Code (*share)(Handle, Handle*) = find("aoti_torch_new_tensor_handle");
  Code (*drop)(Handle) = find("aoti_torch_delete_tensor_object");
  Code (*drop_slot)(Slot*) = find("torch_delete_stable_ivalue");
  Code (*threads)(std::uint32_t*) = find("torch_get_num_threads");
  Code (*dispatch)(const char*, const char*, Slot*, Slot) = find("torch_call_dispatcher");
  Code (*library)(const char*, const char*, const char*, std::uint32_t,
                  Handle*) = find("aoti_torch_library_init_impl");
  Code (*implement)(Handle, const char*, void (*)(Slot*, Slot, Slot),
                    Slot) = find("torch_library_impl");
  const char* (*last_error)() = find("torch_exception_get_what_without_backtrace");
  void (*throw_unless)(bool, const char*, const char*, std::uint32_t,
                       const char*) = find("aoti_torch_check");
  // PyTorch's own kernel, without the dispatcher.
  Code (*flash)(Handle, Handle, Handle, double, Code, Handle*, double*, Handle*,
                Handle*) = find("aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu");

  using Tensor = std::unique_ptr<void, Code (*)(Handle)>;
  Tensor own(Handle tensor) const { return {tensor, drop}; }

  // As BHSD, with leading axes of 1 if it has fewer. An axis of 1 is broadcast. It is "not given"
  // unless it holds f32, f16 or bf16 in up to four axes.
  AnyView view(Handle tensor) const {
    Code type = 0;
    Size count = 0, *size = nullptr, *stride = nullptr;
    const void* first = nullptr;
    if (tensor == nullptr ||
        (dtype(tensor, &type) | axes(tensor, &count) | sizes(tensor, &size) |
         strides(tensor, &stride) | data(tensor, &first)) != 0 ||
        count > 4 || (type != f32 && type != f16 && type != bf16))
      return {};
    std::array<Size, 4> n{1, 1, 1, 1}, step{};
    for (Size i = 0; i < count; ++i) {
      const auto axis = static_cast<std::size_t>(4 - count + i);
      n.at(axis) = size[i], step.at(axis) = size[i] > 1 ? stride[i] : 0;
    }
    const DType known = type == f32 ? DType::f32 : type == f16 ? DType::f16 : DType::bf16;
    return {const_cast<void*>(first), known, Layout::BHSD, n, step};
  }
};

}  // namespace fovea::python
