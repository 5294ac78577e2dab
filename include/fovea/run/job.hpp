// The plain structs that pass between a plan and the kernels, which may be built for another ISA.
#pragma once

#include "fovea/cache/destination.hpp"
#include "fovea/problem/linear_problem.hpp"
#include "fovea/problem/problem.hpp"
#include "fovea/run/crew.hpp"

namespace fovea::detail {

// The code for one kind of problem, compiled for one ISA and the formats that the views can hold.
template <class Work>
struct Operation {
  Index (*worker_bytes)(const Work& problem);  // a multiple of the cache line
  void (*run)(const Work& problem, const Crew& crew);
};

// One kernel of attention.
struct Backend : Operation<Problem> {
  void (*merge)(const Problem& problem, const Crew& crew);  // which `run` does for a whole crew
  Description (*describe)(const Problem& problem, Index sequence);
  Writes writes;
};

// A call of any operation. It has no workers until it has passed its checks.
template <class Work, class Code = Operation<Work>>
struct Job {
  Code backend;
  Work problem;
  Status status = {};
  int workers = 0;
  Index worker_bytes = 0;
};

// One tensor of an append.
struct WriteJob {
  const char* what;  // the source's name
  const Operand &from, &to;
  const AddressingRule& addressing;
  const DestinationRule& destination;
  Overflow overflow;
};

struct WriterBackend {
  bool (*check_values)(Status& status, const WriteJob& job);
  void (*write)(const WriteJob& job);
};

struct PartialTensors {
  Tensor out, lse;
};

using MergeRows = void (*)(const PartialTensors& a, const PartialTensors& b,
                           const PartialTensors& result);

// Everything that one ISA compiles.
struct KernelTable {
  const char* name;
  Backend automatic, flash, decode;
  WriterBackend writer;
  MergeRows merger;
  Operation<IndexerProblem> indexer;
  Operation<LinearProblem> linear;
  Operation<ConvProblem> conv;
};

}  // namespace fovea::detail
