#include "tensors.hpp"

#include <nanobind/stl/string.h>

#include <array>
#include <functional>
#include <numeric>

#include "fovea/api/format_info.hpp"

namespace fovea::python {
namespace {

using Code = nb::dlpack::dtype_code;

// DLPack's number, which older versions of nanobind do not name.
constexpr auto float8_e4m3fn = static_cast<Code>(10);

[[noreturn]] void reject(const char* what, const std::string& problem) {
  throw nb::type_error((std::string(what) + " " + problem).c_str());
}

// The start of DLPack's table of C functions, which a tensor's type may have from version 1.2 on.
// It lends a tensor in a tenth of the time that a capsule takes.
struct ExchangeApi {
  std::uint32_t major, minor;
  void *previous, *allocate, *managed_from_object, *managed_to_object;
  int (*lend)(void* object, nb::dlpack::dltensor* out);
};

// Looking up a name that is not interned misses Python's caches, for each tensor of each call.
nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

const ExchangeApi* exchange_api_of(nb::handle object) {
  static const nb::handle name = interned("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(object.type(), name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->major == 1 && api->lend != nullptr ? api : nullptr;
}

bool is(const nb::dlpack::dtype& type, Code code, int bits) {
  return type.code == static_cast<int>(code) && type.bits == bits && type.lanes == 1;
}

// `declared` names a format that the array's own type cannot, or is empty.
DType dtype_of(const char* what, const nb::dlpack::dtype& type, const std::string& declared) {
  if (!declared.empty()) {
    std::string known;
    for (const FormatInfo& format : cache_formats()) {
      const std::int64_t bits = format.block_values > 1 ? 8 : 8 * format.block_bytes;
      if (declared == format.name && type.bits == bits) return format.dtype;
      known += (known.empty() ? "" : ", ") + std::string(format.name);
    }
    reject(what, "is declared as '" + declared + "' over " + std::to_string(type.bits) +
                     "-bit items; expected one of " + known +
                     ", over items of its own size, or over bytes for blocks");
  }
  if (is(type, Code::Float, 32)) return DType::f32;
  if (is(type, Code::Float, 16)) return DType::f16;
  if (is(type, Code::Bfloat, 16)) return DType::bf16;
  if (is(type, Code::Int, 8)) return DType::i8;
  if (is(type, Code::Bool, 8)) return DType::boolean;
  if (is(type, float8_e4m3fn, 8)) return DType::fp8_e4m3;
  reject(
      what,
      "has an unsupported element type; expected float32, float16, bfloat16, float8_e4m3fn, int8 "
      "or bool");
}

DType index_type_of(const char* what, const nb::dlpack::dtype& type) {
  if (is(type, Code::Int, 32)) return DType::i32;
  if (is(type, Code::Int, 64)) return DType::i64;
  reject(what, "has an unsupported element type; expected int32 or int64");
}

Layout layout_of(const char* what, const std::string& text) {
  for (const Layout layout : {Layout::BSHD, Layout::BHSD, Layout::BHDS}) {
    if (text == name(layout)) return layout;
  }
  reject(what, "has layout '" + text + "'; expected BSHD, BHSD or BHDS");
}

}  // namespace

std::int64_t Borrowed::Array::size() const {
  return std::accumulate(shape, shape + ndim, std::int64_t{1}, std::multiplies<>());
}

Borrowed::Array Borrowed::import(const char* what, nb::handle given) {
  nb::object object = nb::borrow(given);
  static const nb::handle name = interned("is_neg");
  const nb::object is_neg = nb::getattr(object, name, nb::none());
  if (!is_neg.is_none() && nb::cast<bool>(is_neg())) {
    if (negated_ == Negated::refuse) {
      reject(what, "has PyTorch's negative bit, so it cannot be used in place; see resolve_neg()");
    }
    object = object.attr("resolve_neg")();
  }
  Array array;
  if (const ExchangeApi* api = exchange_api_of(object);
      api && api->lend(object.ptr(), &array) == 0) {
    tensors_.push_back(std::move(object));
    if (array.data != nullptr) array.data = static_cast<char*>(array.data) + array.byte_offset;
  } else {
    PyErr_Clear();
    nb::ndarray<> mutable_array;
    array.writable = nb::try_cast(object, mutable_array, false);
    auto& kept = arrays_.emplace_back(mutable_array);
    if (!array.writable && !nb::try_cast(object, kept, false))
      reject(what, "is not a NumPy array or a DLPack tensor that can be read in place");
    array.data = const_cast<void*>(kept.data());
    array.device.device_type = kept.device_type();
    array.ndim = static_cast<std::int32_t>(kept.ndim());
    array.dtype = kept.dtype();
    array.shape = const_cast<std::int64_t*>(kept.shape_ptr());
    array.strides = const_cast<std::int64_t*>(kept.stride_ptr());
  }
  if (array.device.device_type != nb::device::cpu::value) reject(what, "is not in CPU memory");
  if (reinterpret_cast<std::uintptr_t>(array.data) % ((array.dtype.bits + 7U) / 8) != 0) {
    reject(what, "is not aligned to its element size");
  }
  return array;
}

AnyView Borrowed::array_view(const char* what, nb::handle object, Layout layout,
                             const std::string& dtype, Form form) {
  if (object.is_none()) return {};
  const Array array = import(what, object);
  const auto axes = static_cast<std::size_t>(array.ndim);
  if (axes < form.fewest_axes || axes > 4)
    reject(what, "has " + std::to_string(axes) + " axes; expected 4");
  const std::size_t missing = form.of_rows ? 0 : 4 - axes;
  const DType type = form.of_indices && dtype.empty() ? index_type_of(what, array.dtype)
                                                      : dtype_of(what, array.dtype, dtype);
  const FormatInfo format = format_info(type);
  std::array<std::int64_t, 4> extents{};
  std::array<std::int64_t, 4> strides{};
  for (std::size_t axis = 0; axis < 4; ++axis) {
    extents.at(axis) = axis < missing || axis >= missing + axes ? 1 : array.shape[axis - missing];
    strides.at(axis) = extents.at(axis) > 1 ? array.strides[axis - missing] : 0;
    if (format.block_values == 1) continue;
    // From bytes to scalars.
    std::int64_t& bytes = axis == 3 ? extents.at(axis) : strides.at(axis);
    const std::int64_t block = format.block_bytes;
    if (bytes % block != 0 || reinterpret_cast<std::uintptr_t>(array.data) % 2 != 0) {
      reject(what, "is not made of whole, aligned blocks of " + std::to_string(block) + " bytes");
    }
    bytes = bytes / block * format.block_values;
  }
  if (extents[0] == 1) extents[0] = form.batch;
  if (array.writable) return {array.data, type, layout, extents, strides};
  return {static_cast<const void*>(array.data), type, layout, extents, strides};
}

ScaledView<AnyView> Borrowed::scaled_view(const char* what, nb::handle object, Form form) {
  static const nb::handle of_a_view = interned("zero_points");
  if (object.is_none() || !nb::hasattr(object, of_a_view))
    return {array_view(what, object, Layout::BHSD, "", form), {}};
  const Layout layout = layout_of(what, nb::str(object.attr("layout")).c_str());
  const std::string dtype =
      object.attr("dtype").is_none() ? "" : nb::str(object.attr("dtype")).c_str();
  return {array_view(what, object.attr("array"), layout, dtype, form),
          array_view(what, object.attr("scales"), layout, "", form),
          array_view(what, object.attr("zero_points"), layout, "", form)};
}

AnyView Borrowed::plain_view(const char* what, nb::handle object, Form form) {
  const ScaledView<AnyView> x = scaled_view(what, object, form);
  if (x.scales.given() || x.zero_points.given())
    reject(what, "has scales or zero points; only queries, keys and values take them");
  return x.codes;
}

Borrowed::Array Borrowed::import_flat(const char* what, nb::handle object) {
  const Array array = import(what, object);
  std::int64_t packed = 1;
  for (int axis = array.ndim; axis-- > 0; packed *= array.shape[axis]) {
    if (array.size() > 0 && array.shape[axis] > 1 && array.strides[axis] != packed)
      reject(what, "is not contiguous");
  }
  return array;
}

Indices Borrowed::indices(const char* what, nb::handle object) {
  if (object.is_none()) return {};
  const Array array = import_flat(what, object);
  if (index_type_of(what, array.dtype) == DType::i32)
    return {static_cast<const std::int32_t*>(array.data), array.size()};
  return {static_cast<const std::int64_t*>(array.data), array.size()};
}

Floats Borrowed::floats(const char* what, nb::handle object) {
  if (object.is_none()) return {};
  const Array array = import_flat(what, object);
  if (!is(array.dtype, Code::Float, 32))
    reject(what, "has an unsupported element type; expected float32");
  return {static_cast<const float*>(array.data), array.size()};
}

}  // namespace fovea::python
