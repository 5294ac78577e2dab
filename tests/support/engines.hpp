// Every kernel on every ISA that this CPU can run, each compiled once for all formats.
#pragma once

#include <string>
#include <vector>

#include "fovea/run/job.hpp"

namespace support {

struct Engine {
  std::string kernel;  // Auto, Flash, Decode, Gemm or Gqa
  std::string isa;
  fovea::detail::Backend backend;

  std::string name() const { return kernel + " on " + isa; }
  bool has_bf16_dots() const {
    return !uses_eigen() && (isa == "avx512-twin" || isa.find("bf16") != std::string::npos);
  }
  bool uses_eigen() const { return kernel == "Gemm" || kernel == "Gqa"; }
};

// The dispatch units that run here, and the plain-loop twin of the AVX-512 tile shapes.
const std::vector<const fovea::detail::KernelTable*>& isa_tables();

// Tile shapes differ between ISAs, so there is no way to ask for the native one alone.
const std::vector<Engine>& engines();
std::vector<Engine> engines(const std::string& kernel);

const fovea::detail::KernelTable& twin_kernels();

// These are not dispatched: they are compiled for the tests' own flags.
Engine gemm_engine();
Engine gqa_engine();

}  // namespace support
