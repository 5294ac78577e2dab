// Stands between llama.cpp and ggml's scheduler, where the whole graph can be seen. That call
// crosses two libraries, so it can be interposed however they were linked.
//
// This library enters every process under fovea-llama. So it needs only libc, and cannot bring in
// another ggml or C++ runtime than the program's own. The first graph loads the server.
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include "server.hpp"

namespace {

using fovea::detail::llama::Compute;
using fovea::detail::llama::say_not_serving;

constexpr const char* compute_name = "ggml_backend_sched_graph_compute_async";
constexpr const char* other_ggml =
    "this program's ggml is not the one that fovea-llama was built for; build it again";

std::atomic<bool> watched{false}, refused{false};
pthread_once_t loading = PTHREAD_ONCE_INIT;
decltype(&fovea_llama_compute) serve = nullptr;
void* served_ggml = nullptr;

// What `caller` would have called without this library. Python keeps ggml out of the global scope.
void* stock_function(const char* name, void* caller) {
  void* function = dlsym(RTLD_NEXT, name);
  Dl_info place;
  if (function != nullptr || dladdr(caller, &place) == 0) return function;
  if (void* const library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
    function = dlsym(library, name);
    dlclose(library);
  }
  return function;
}

// It has no path to ggml, so it binds to the one that is loaded, or fails.
void load_server() {
  void* const server = dlopen(FOVEA_LLAMA_SERVER, RTLD_NOW);
  if (server == nullptr) {
    refused = true;
    static_cast<void>(std::fprintf(stderr, "Fovea: not serving attention: %s (%s)\n", other_ggml,
                                   dlerror()));  // NOLINT(concurrency-mt-unsafe)
    return;
  }
  serve = reinterpret_cast<decltype(serve)>(dlsym(server, "fovea_llama_compute"));
  served_ggml = dlsym(server, compute_name);
}

}  // namespace

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, ggml_cgraph* graph) {
  // Looking it up again would cost a small model a percent of each token.
  thread_local void *caller = nullptr, *function = nullptr;
  if (caller != __builtin_return_address(0)) {
    caller = __builtin_return_address(0);
    function = stock_function(compute_name, caller);
  }
  if (function == nullptr) return GGML_STATUS_FAILED;
  const auto stock = reinterpret_cast<Compute>(function);
  pthread_once(&loading, load_server);
  if (function == served_ggml) return serve(stock, sched, graph, watched);
  if (!refused.exchange(true)) say_not_serving(other_ggml);
  return stock(sched, graph);
}

void ggml_backend_sched_set_eval_callback(ggml_backend_sched_t sched,
                                          ggml_backend_sched_eval_callback callback,
                                          void* user_data) {
  if (callback != nullptr) watched = true;
  const auto stock = reinterpret_cast<decltype(&ggml_backend_sched_set_eval_callback)>(
      stock_function(__func__, __builtin_return_address(0)));
  if (stock != nullptr) stock(sched, callback, user_data);
}
