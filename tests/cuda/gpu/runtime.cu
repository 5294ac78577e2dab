#include <cuda_runtime.h>

#include <memory>
#include <stdexcept>

#include "cuda/runtime.hpp"

namespace device {
namespace {

void require(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace

const bool is_twin = false;

char* allocate(std::size_t bytes) {
  char* memory = nullptr;
  require(cudaMalloc(&memory, bytes));
  return memory;
}

void release(char* memory) { cudaFree(memory); }

void copy(void* to, const void* from, std::size_t bytes) {
  require(cudaDeviceSynchronize());
  if (bytes > 0) require(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  require(cudaDeviceSynchronize());
}

// In this mode of capture, a call that synchronised or allocated would fail.
std::function<void()> capture(const std::function<void(void*)>& work) {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t made = nullptr;
  require(cudaStreamCreate(&stream));
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work(stream);
  require(cudaStreamEndCapture(stream, &graph));
  require(cudaGraphInstantiateWithFlags(&made, graph, 0));
  require(cudaGraphDestroy(graph));
  require(cudaStreamDestroy(stream));
  const std::shared_ptr<CUgraphExec_st> owned(made, cudaGraphExecDestroy);
  return [owned] { require(cudaGraphLaunch(owned.get(), nullptr)); };
}

}  // namespace device
