// fovea._core: the C++ API, with arrays for views and exceptions for errors.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "aten.hpp"
#include "errors.hpp"
#include "fovea/fovea.hpp"
#include "linear.hpp"
#include "tensors.hpp"
#include "threads.hpp"

#if __has_include(<Eigen/Core>)
#include "fovea/eigen.hpp"
#define FOVEA_PYTHON_HAS_EIGEN
#endif

namespace fovea::python {
namespace {

using nb::handle;
using std::int64_t;
using Scaled = ScaledView<AnyView>;
using Cache = KVCacheView<Scaled, Scaled>;

struct OwnedAddressing {
  Borrowed arrays;
  Addressing addressing;
};

struct OwnedBlockMap {
  Borrowed arrays;
  BlockMap map;
};

Addressing addressing_of(const OwnedAddressing* owned) {
  return owned != nullptr ? owned->addressing : Addressing{};
}

Cache cache_of(Borrowed& in, handle k, handle v, const OwnedAddressing* addressing,
               int64_t batch = 1) {
  return {in.tensor("k", k, batch), in.tensor("v", v, batch), addressing_of(addressing)};
}

auto kernel_named(const std::string& name) {
  if (name == "auto") return make_plan<kernel::Auto, Scaled, Scaled, Scaled>;
  if (name == "flash") return make_plan<kernel::Flash, Scaled, Scaled, Scaled>;
  if (name == "decode") return make_plan<kernel::Decode, Scaled, Scaled, Scaled>;
#ifdef FOVEA_PYTHON_HAS_EIGEN
  if (name == "gemm") return make_plan<kernel::Gemm, Scaled, Scaled, Scaled>;
  if (name == "gqa") return make_plan<kernel::Gqa, Scaled, Scaled, Scaled>;
#endif
  throw Error("kernel is '" + name +
              "'; expected auto, flash or decode, or in a build with Eigen, gemm or gqa");
}

WeightsStage stage_named(const std::string& name) {
  int stage = 0;
  for (const char* known : {"scaled", "capped", "masked", "softmax"}) {
    if (name == known) return static_cast<WeightsStage>(stage);
    ++stage;
  }
  throw Error("weights_stage is '" + name + "'; expected scaled, capped, masked or softmax");
}

Precision precision_named(const std::string& name) {
  if (name == "exact") return Precision::exact;
  if (name == "fast") return Precision::fast;
  throw Error("precision is '" + name + "'; expected exact or fast");
}

// Runs the call, or only describes it.
template <bool Describes>
nb::object py_attention(handle q, handle k, handle v, handle out, std::optional<int64_t> kv_len,
                        std::optional<int64_t> q_pos, std::optional<float> scale, float softcap,
                        std::optional<Mask> mask, const OwnedAddressing* addressing, handle kv_lens,
                        handle q_positions, handle q_offsets, handle dense_mask,
                        const OwnedBlockMap* block_map, handle alibi_slopes,
                        handle mask_multipliers, handle sinks, handle lse, handle weights,
                        const std::string& weights_stage, const std::string& kernel,
                        std::optional<int> threads, const std::string& precision, handle selection,
                        int64_t selection_run, int64_t selection_window, handle token_positions,
                        handle relative_bias, handle key_mass) {
  Borrowed in(Negated::copy);
  Borrowed in_place;
  Options options;
  options.kv_len = kv_len;
  options.q_pos = q_pos;
  options.scale = scale;
  options.softcap = softcap;
  options.precision = precision_named(precision);
  options.mask = mask.value_or(Mask::none());
  options.kv_lens = in.indices("kv_lens", kv_lens);
  options.q_positions = in.indices("q_positions", q_positions);
  options.q_offsets = in.indices("q_offsets", q_offsets);
  options.dense_mask = in.mask(dense_mask);
  options.block_map = block_map != nullptr ? &block_map->map : nullptr;
  options.alibi_slopes = in.floats("alibi_slopes", alibi_slopes);
  options.mask_multipliers = in.floats("mask_multipliers", mask_multipliers);
  options.sinks = in.floats("sinks", sinks);
  options.lse = in_place.lse("lse", lse);
  options.weights = in_place.view("weights", weights);
  options.weights_stage = stage_named(weights_stage);
  options.token_positions = in.indices("token_positions", token_positions);
  options.relative_bias = in.view("relative_bias", relative_bias);
  options.key_mass = in_place.view("key_mass", key_mass);
  const AnyView output = in_place.view("out", out);
  const int64_t batch = std::max<int64_t>(output.extents()[0], 1);
  const Scaled queries = in.tensor("q", q, batch);
  options.selection = in.selection(selection, batch);
  options.selection_run = selection_run;
  options.selection_window = selection_window;
  // With an addressing, the first axis of the cache may count pages.
  const Cache cache = cache_of(in, k, v, addressing, addressing == nullptr ? batch : 1);
  const auto plan_for = kernel_named(kernel);
  const bool is_valid = threads.value_or(1) >= 1 && threads.value_or(1) <= detail::max_workers;
  const int64_t slots = detail::lower(cache.k.codes).extent.token;
  if (is_valid && addressing == nullptr && is_tiny(queries.codes, slots)) threads = 1;
  std::string said;
  without_gil([&] {
    const Threads team(Describes ? 1 : threads);
    const Plan plan = plan_for(queries, cache, output, options, team.workers(), Phases::two);
    if (!Describes) return plan.execute(team);
    for (int64_t i = 0; i < detail::contents_of(plan).problem.sequences; ++i) {
      const std::string line = describe(plan, i).text + std::string("\n");
      if (said.find(line) == std::string::npos) said += line;
    }
    return plan.status();
  });
  return Describes ? nb::str(said.c_str()).attr("strip")() : nb::none();
}

void py_select_keys(handle q, handle weights, handle keys, handle selection,
                    std::optional<int64_t> kv_len, std::optional<int64_t> q_pos,
                    const OwnedAddressing* addressing, handle kv_lens, handle q_positions,
                    handle q_offsets, std::optional<int> threads, const std::string& precision,
                    handle scores) {
  Borrowed in(Negated::copy);
  Borrowed in_place;
  IndexerOptions options;
  options.kv_len = kv_len;
  options.q_pos = q_pos;
  options.kv_lens = in.indices("kv_lens", kv_lens);
  options.q_positions = in.indices("q_positions", q_positions);
  options.q_offsets = in.indices("q_offsets", q_offsets);
  options.addressing = addressing_of(addressing);
  options.precision = precision_named(precision);
  const AnyView output = in_place.selection(selection);
  options.scores = in_place.view("scores", scores);
  const int64_t batch = std::max({output.extents()[0], options.scores.extents()[0], int64_t{1}});
  const Scaled queries = in.tensor("q", q, batch);
  const AnyView factors = in.view("weights", weights, batch);
  const Scaled cache = in.tensor("keys", keys, addressing == nullptr ? batch : 1);
  without_gil(
      [&] { return select_keys(queries, factors, cache, output, options, Threads(threads)); });
}

Destination destination_of(Borrowed& in, std::optional<int64_t> position, handle positions,
                           handle offsets, handle slots) {
  if (int{position.has_value()} + int{!positions.is_none()} + int{!slots.is_none()} != 1 ||
      (positions.is_none() && !offsets.is_none())) {
    throw Error("expected exactly one of position, positions (with offsets, if ragged) and slots");
  }
  if (position) return *position;
  if (!slots.is_none()) return Destination::slots(in.indices("slots", slots));
  return Destination::positions(in.indices("positions", positions), in.indices("offsets", offsets));
}

Overflow overflow_named(const std::string& name) {
  if (name == "refuse") return Overflow::refuse;
  if (name == "saturate") return Overflow::saturate;
  throw Error("overflow is '" + name + "'; expected refuse or saturate");
}

void py_append(handle k, handle v, handle new_k, handle new_v, std::optional<int64_t> position,
               handle positions, handle offsets, handle slots, const OwnedAddressing* addressing,
               const std::string& overflow) {
  Borrowed in(Negated::copy);
  Borrowed in_place;
  const Destination where = destination_of(in, position, positions, offsets, slots);
  const Cache cache = cache_of(in_place, k, v, addressing);
  const Scaled keys = in.tensor("new_k", new_k);
  const Scaled values = in.tensor("new_v", new_v);
  without_gil([&] { return append(cache, keys, values, where, overflow_named(overflow)); });
}

void py_append_tensor(handle target, handle source, std::optional<int64_t> position,
                      handle positions, handle offsets, handle slots,
                      const OwnedAddressing* addressing, const std::string& overflow) {
  Borrowed in(Negated::copy);
  Borrowed in_place;
  const Destination where = destination_of(in, position, positions, offsets, slots);
  const Scaled to = in_place.tensor("target", target);
  const Scaled from = in.tensor("source", source);
  without_gil(
      [&] { return append(to, from, where, addressing_of(addressing), overflow_named(overflow)); });
}

void py_copy_slots(handle k, handle v, handle sources, handle targets) {
  Borrowed in(Negated::copy);
  Borrowed in_place;
  const Cache cache = cache_of(in_place, k, v.is_none() ? k : v, nullptr);
  const Indices from = in.indices("sources", sources), to = in.indices("targets", targets);
  without_gil([&] { return copy_slots(cache, from, to); });
}

void py_merge(handle out, handle lse, handle other, handle other_lse) {
  Borrowed in(Negated::copy);
  Borrowed in_place;
  const Partial total{in_place.view("out", out), in_place.lse("lse", lse)};
  const Partial part{in.view("other", other), in.lse("other_lse", other_lse)};
  without_gil([&] { return merge(total, part, total); });
}

template <class Make>
OwnedAddressing owning(const Make& make) {
  OwnedAddressing owned;
  owned.addressing = make(owned.arrays);
  return owned;
}

void bind_masks(nb::module_& m) {
  using nb::arg;
  const auto window = [](std::optional<int64_t> left, std::optional<int64_t> right) {
    return Mask::window(left.value_or(Mask::unbounded), right.value_or(Mask::unbounded));
  };
  nb::class_<Mask>(m, "Mask")
      .def_static("none", &Mask::none)
      .def_static("causal", &Mask::causal)
      .def_static("sliding_window", &Mask::sliding_window, arg("keys"))
      .def_static("window", window, arg("left").none(), arg("right").none())
      .def_static("chunked", &Mask::chunked, arg("size"))
      .def("with_prefix", &Mask::with_prefix, arg("tokens"))
      .def("with_pinned", &Mask::with_pinned, arg("tokens"));

  const auto build = [](handle dense_mask) {
    OwnedBlockMap owned;
    const AnyView mask = owned.arrays.mask(dense_mask);
    without_gil([&] { return owned.map.build(mask); });
    return owned;
  };
  nb::class_<OwnedBlockMap>(m, "BlockMap").def(nb::new_(build), arg("dense_mask"));
}

void bind_addressing(nb::module_& m) {
  using nb::arg;
  const auto ring = [](int64_t window, int64_t pinned) {
    return OwnedAddressing{{}, Addressing::ring(window, pinned)};
  };
  const auto paged = [](handle table) {
    return owning([&](Borrowed& in) {
      const Indices ids = in.indices("table", table);
      return Addressing::paged(ids, nb::cast<int64_t>(table.attr("shape")[nb::int_(-1)]));
    });
  };
  const auto paged_csr = [](handle pages, handle offsets) {
    return owning([&](Borrowed& in) {
      return Addressing::paged_csr(in.indices("pages", pages), in.indices("offsets", offsets));
    });
  };
  const auto slot_positions = [](handle positions) {
    return owning([&](Borrowed& in) {
      return Addressing::slot_positions(in.indices("positions", positions));
    });
  };
  nb::class_<OwnedAddressing>(m, "Addressing")
      .def_static("ring", ring, arg("window"), arg("pinned") = 0)
      .def_static("paged", paged, arg("table"))
      .def_static("paged_csr", paged_csr, arg("pages"), arg("offsets"))
      .def_static("slot_positions", slot_positions, arg("positions"));
}

void bind_formats(nb::module_& m) {
  nb::class_<FormatInfo>(m, "FormatInfo")
      .def_ro("name", &FormatInfo::name)
      .def_ro("block_values", &FormatInfo::block_values)
      .def_ro("block_bytes", &FormatInfo::block_bytes)
      .def_ro("token_scales", &FormatInfo::token_scales);
  const auto names = [] {
    nb::list all;
    for (const FormatInfo& format : cache_formats()) all.append(format.name);
    return all;
  };
  m.def("cache_formats", names, "The names of the types that a cache may have.");
  const auto find = [names](const std::string& name) {
    for (const FormatInfo& format : cache_formats()) {
      if (name == format.name) return format;
    }
    throw Error("the format is '" + name + "'; expected one of " +
                nb::str(nb::str(", ").attr("join")(names())).c_str());
  };
  m.def("format_info", find, nb::arg("name"), "The facts of one of cache_formats().");
}

void bind_functions(nb::module_& m) {
  using nb::arg;
  const auto optional = [](const char* name) { return arg(name) = nb::none(); };
  const auto with_options = [&](const char* name, auto function, const char* purpose) {
    m.def(name, function, arg("q"), arg("k"), arg("v"), arg("out"), nb::kw_only(),
          optional("kv_len"), optional("q_pos"), optional("scale"), arg("softcap") = 0.0F,
          optional("mask"), optional("addressing"), optional("kv_lens"), optional("q_positions"),
          optional("q_offsets"), optional("dense_mask"), optional("block_map"),
          optional("alibi_slopes"), optional("mask_multipliers"), optional("sinks"),
          optional("lse"), optional("weights"), arg("weights_stage") = "softmax",
          arg("kernel") = "auto", optional("threads"), arg("precision") = "exact",
          optional("selection"), arg("selection_run") = 1, arg("selection_window") = 0,
          optional("token_positions"), optional("relative_bias"), optional("key_mass"), purpose);
  };
  with_options(
      "attention", py_attention<false>,
      "Writes softmax(scale * q k^T + bias) v to out. The keywords are those of the C++ Options.");
  with_options("describe", py_attention<true>, "What attention would run, with these arguments.");
  m.def("select_keys", py_select_keys, arg("q"), arg("weights"), arg("keys"),
        arg("selection").none(), nb::kw_only(), optional("kv_len"), optional("q_pos"),
        optional("addressing"), optional("kv_lens"), optional("q_positions"), optional("q_offsets"),
        optional("threads"), arg("precision") = "exact", optional("scores"),
        "Writes each query's top keys by the sum over heads of weights * relu(q . key).");
  m.def("append", py_append, arg("k"), arg("v"), arg("new_k"), arg("new_v"), optional("position"),
        nb::kw_only(), optional("positions"), optional("offsets"), optional("slots"),
        optional("addressing"), arg("overflow") = "refuse",
        "Writes new tokens into the cache (k, v), converting or quantizing them.");
  m.def("append_tensor", py_append_tensor, arg("target"), arg("source"), optional("position"),
        nb::kw_only(), optional("positions"), optional("offsets"), optional("slots"),
        optional("addressing"), arg("overflow") = "refuse",
        "Writes new tokens into one tensor, as append does.");
  m.def("copy_slots", py_copy_slots, arg("k"), arg("v").none(), arg("sources"), arg("targets"),
        "Copies slots within the cache (k, v), byte for byte with their scales.");
  m.def("merge", py_merge, arg("out"), arg("lse"), arg("other"), arg("other_lse"),
        "Merges a partial result over other keys into (out, lse).");
  m.def("isa_name", isa_name, "The instruction set that the kernels use on this CPU.");
  const auto cap = [](const std::optional<std::string>& name) {
    without_gil([&] { return cap_isa(name ? name->c_str() : nullptr); });
  };
  m.def("cap_isa", cap, arg("name").none(),
        "Uses at most the named instruction set; None lifts the cap.");
}

}  // namespace
}  // namespace fovea::python

NB_MODULE(_core, m) {  // NOLINT(performance-unnecessary-value-param)
  const nanobind::exception<fovea::python::Error> error(m, "Error", PyExc_ValueError);
  nanobind::set_leak_warnings(false);  // PyTorch keeps a kernel, and what it uses, to the end
  fovea::python::watch_forks();
  fovea::python::bind_masks(m);
  fovea::python::bind_addressing(m);
  fovea::python::bind_formats(m);
  fovea::python::bind_functions(m);
  fovea::python::bind_linear(m);
  fovea::python::bind_aten(m);
}
