// A ggml back end that takes every GGML_OP_FLASH_ATTN_EXT that Fovea can serve, and nothing else.
// It is an accelerator on the CPU's own buffers, so the cache is read in place.
#define GGML_BACKEND_DL
#include <ggml-backend-impl.h>

#include <atomic>
#include <cstdio>
#include <string_view>

#include "attend.hpp"

namespace {

namespace llama = fovea::detail::llama;

constexpr const char* name = "Fovea";

fovea::Precision precision = fovea::Precision::exact;
std::atomic<std::int64_t> calls_served{0};

struct Context {
  fovea::OpenMP executor;
  llama::Scratch scratch;
};

// llama.cpp's programs list this back end as in use whether or not it gets a node.
struct Reminder {
  bool started = false;

  ~Reminder() {
    if (started && calls_served == 0) {
      static_cast<void>(std::fprintf(
          stderr, "%s served no attention: pass -fa on, and in a GPU build, -dev none\n", name));
    }
  }
} reminder;

Context& context_of(ggml_backend_t backend) { return *static_cast<Context*>(backend->context); }

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) try {
  Context& context = context_of(backend);
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    const ggml_tensor* const node = ggml_graph_node(graph, i);
    // The others in a split are views.
    if (node->op != GGML_OP_FLASH_ATTN_EXT || (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0)
      continue;
    const auto arguments = llama::flash_arguments(node, precision);
    if (!arguments) return GGML_STATUS_FAILED;
    const fovea::Status status =
        llama::attend(*arguments, node->data, context.executor, context.scratch);
    if (!status.ok()) {
      static_cast<void>(std::fprintf(stderr, "%s: %s: %s\n", name, node->name, status.message()));
      return GGML_STATUS_FAILED;
    }
    ++calls_served;
  }
  return GGML_STATUS_SUCCESS;
} catch (const std::bad_alloc&) {
  return GGML_STATUS_ALLOC_FAILED;
}

// What is declined here goes to ggml's own kernel.
bool supports(ggml_backend_dev_t /*device*/, const ggml_tensor* node) {
  if (node->op != GGML_OP_FLASH_ATTN_EXT) return false;
  const auto arguments = llama::flash_arguments(node, precision);
  return arguments && llama::check(*arguments).ok();
}

ggml_backend_t make_backend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {0x5c, 0x1e, 0x8f, 0x37, 0xa4, 0x02, 0x4d, 0x69,
                           0x9b, 0xd1, 0x73, 0xe8, 0x2a, 0xc6, 0x40, 0xbf};
  reminder.started = true;
  ggml_backend_i functions{};
  functions.get_name = [](ggml_backend_t) { return name; };
  functions.free = [](ggml_backend_t backend) {
    delete &context_of(backend);
    delete backend;
  };
  functions.graph_compute = compute;
  return new ggml_backend{&guid, functions, device, new Context};
}

ggml_backend_dev_t the_device(ggml_backend_reg_t registry, std::size_t /*index*/) {
  static ggml_backend_device device = [&] {
    ggml_backend_device_i functions{};
    functions.get_name = [](ggml_backend_dev_t) { return name; };
    functions.get_description = [](ggml_backend_dev_t) { return fovea::isa_name(); };
    functions.get_memory = [](ggml_backend_dev_t, std::size_t* free, std::size_t* total) {
      *free = *total = 0;
    };
    functions.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    functions.get_props = [](ggml_backend_dev_t, ggml_backend_dev_props* properties) {
      *properties = {};
      properties->name = name;
      properties->description = fovea::isa_name();
      properties->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
      properties->caps.mmap_support = true;
    };
    functions.init_backend = make_backend;
    functions.get_buffer_type = [](ggml_backend_dev_t) { return ggml_backend_cpu_buffer_type(); };
    functions.supports_op = supports;
    functions.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
      return ggml_backend_buft_is_host(type);
    };
    return ggml_backend_device{functions, registry, nullptr};
  }();
  return &device;
}

void set_threads(ggml_backend_t backend, int threads) {
  context_of(backend).executor = fovea::OpenMP{threads};
}

std::int64_t count_calls() { return calls_served; }

void* find_function(ggml_backend_reg_t /*registry*/, const char* function) {
  const std::string_view wanted = function;
  if (wanted == "ggml_backend_set_n_threads") return reinterpret_cast<void*>(set_threads);
  if (wanted == "ggml_backend_fovea_calls_served") return reinterpret_cast<void*>(count_calls);
  return nullptr;
}

ggml_backend_reg_t the_registry() {
  const llama::Settings settings = llama::read_settings();
  if (!settings.error.empty()) {
    static_cast<void>(std::fprintf(stderr, "%s: %s\n", name, settings.error.c_str()));
    return nullptr;
  }
  precision = settings.precision;
  static ggml_backend_reg registry{
      GGML_BACKEND_API_VERSION,
      {[](ggml_backend_reg_t) { return name; }, [](ggml_backend_reg_t) { return std::size_t{1}; },
       the_device, find_function},
      nullptr};
  return &registry;
}

}  // namespace

GGML_BACKEND_DL_IMPL(the_registry)
