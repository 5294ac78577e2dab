// The threads and the memory that any operation's job runs on, behind plain pointers.
#pragma once

#include "fovea/core/arithmetic.hpp"

namespace fovea::detail {

struct Crew {
  using Work = void (*)(const void* job, int worker);

  FOVEA_INLINE char* scratch(Index worker) const { return workspace + worker * worker_bytes; }

  // Otherwise it is one of a plan's workers, whose caller runs the others.
  FOVEA_INLINE bool is_whole() const { return run != nullptr; }

  // Calls work(worker) for each, and returns when all have returned.
  template <class Function>
  FOVEA_INLINE void each(const Function& work) const {
    const Work call = [](const void* job, int i) { (*static_cast<const Function*>(job))(i); };
    is_whole() ? run(executor, call, &work) : call(&work, lone_worker);
  }

  // Calls work(item, worker) for each item. Workers claim them as they become free.
  template <class Function>
  FOVEA_INLINE void share_out(Index items, const Function& work) const {
    Index next = 0;
    each([&](int worker) {
      for (Index i = 0; (i = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < items;)
        work(i, worker);
    });
  }

  int workers;
  char* workspace;  // aligned to the cache line
  Index worker_bytes;
  int lone_worker;
  void (*run)(void* executor, Work work, const void* job) = nullptr;
  void* executor = nullptr;
};

}  // namespace fovea::detail
