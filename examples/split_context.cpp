// A context too long for one machine: each MPI rank holds a part of the cache and attends to it,
// and rank 0 merges the results. Run it with `mpirun -n 2`.
#include <mpi.h>

#include "toy_model.hpp"

using namespace fovea;

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);

  constexpr int context = 1000, queries = 4;
  const int first = context * rank / ranks;
  const int count = context * (rank + 1) / ranks - first;
  const toy::Step part(toy::count_from(first, count));
  toy::Step step(toy::count_from(context - queries, queries));

  Options options;
  options.kv_len = count;
  options.q_pos = context - queries - first;  // relative to this rank's first key
  options.mask = Mask::causal();
  options.lse = step.lse.view();
  toy::check(attention(step.q.view(), KVCacheView{part.k.view(), part.v.view()}, step.out.view(),
                       options));

  const Partial total{step.out.view(), step.lse.view()};
  for (int sender = 1; sender < ranks; ++sender) {
    toy::Step other = step;
    for (std::vector<float>* values : {&other.out.values(), &other.lse.values()}) {
      const int size = static_cast<int>(values->size());
      if (rank == sender) MPI_Send(values->data(), size, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
      if (rank == 0)
        MPI_Recv(values->data(), size, MPI_FLOAT, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0) toy::check(merge(total, {other.out.view(), other.lse.view()}, total));
  }

  if (rank == 0) {
    for (int i = 0; i < queries; ++i)
      toy::expect(step.out.token(i), toy::count_from(0, context - queries + i + 1));
    std::printf("%d ranks give the one-process result\n", ranks);
  }
  MPI_Finalize();
}
