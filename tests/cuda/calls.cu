// The same source as for the twin, under a name that makes it CUDA.
#include "cuda/calls.cpp"
