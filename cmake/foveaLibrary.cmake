# Defines fovea::fovea and fovea::dispatch. The source tree and an installed package both use this
# file, so dependencies are always looked up, and units always compiled, in the user's own build.

option(FOVEA_WITH_EIGEN "Put Eigen on the include path, for Gemm and Gqa, if it is found" ON)
option(FOVEA_WITH_SLEEF "Use SLEEF's exp and tanh in Gemm and Gqa, if it is found" ON)
set(FOVEA_DISPATCH_OPTIMIZATION "-O2" CACHE STRING
    "Optimisation flag of fovea::dispatch in every build type; empty to follow the build type")

set(FOVEA_DISPATCH_UP_TO "" CACHE STRING
    "The last unit that fovea::dispatch compiles, such as avx2; empty for all of them")
set(FOVEA_DISPATCH_ONLY "" CACHE STRING
    "The units that fovea::dispatch compiles beside baseline, such as avx2;avx512; empty for all of them")

function(fovea_missing what debian brew conda)
  set(fovea_NOT_FOUND_MESSAGE
      "Fovea needs ${what}, which was not found. Install it with `apt install ${debian}`, `brew install ${brew}` or `conda install -c conda-forge ${conda}`, or add its prefix to CMAKE_PREFIX_PATH."
      PARENT_SCOPE)
endfunction()

# Sets FOVEA_UNITS to the dispatch units of the target CPU, best last, and FOVEA_FLAGS_<unit> to their flags.
# Each starts from the baseline, so that a -march in the user's flags does not widen it.
macro(fovea_list_units)
  set(FOVEA_UNITS baseline)
  set(fovea_cpu "${CMAKE_SYSTEM_PROCESSOR}")
  if(APPLE AND CMAKE_OSX_ARCHITECTURES)
    set(fovea_cpu "${CMAKE_OSX_ARCHITECTURES}")
  endif()
  if(fovea_cpu MATCHES "^(x86_64|amd64|AMD64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    list(APPEND FOVEA_UNITS avx2 avx2_vnni avx512 avx512_vnni avx512_bf16_vnni)
    set(FOVEA_FLAGS_baseline -march=x86-64 -mno-sse3)
    set(FOVEA_FLAGS_avx2 -march=x86-64 -mno-avx512f -mavx2 -mfma -mf16c)
    set(FOVEA_FLAGS_avx2_vnni ${FOVEA_FLAGS_avx2} -mavxvnni)
    set(FOVEA_FLAGS_avx512 ${FOVEA_FLAGS_avx2} -mavx512f -mavx512cd -mavx512vl -mavx512bw -mavx512dq)
    set(FOVEA_FLAGS_avx512_vnni ${FOVEA_FLAGS_avx512} -mavx512vnni)
    set(FOVEA_FLAGS_avx512_bf16_vnni ${FOVEA_FLAGS_avx512_vnni} -mavx512bf16)
  elseif(fovea_cpu MATCHES "^(aarch64|arm64|ARM64)$")
    list(APPEND FOVEA_UNITS neon_dot neon_dot_fhm neon_dot_fp16_bf16 neon_bf16_i8mm)
    set(FOVEA_FLAGS_baseline -march=armv8-a)
    set(FOVEA_FLAGS_neon_dot -march=armv8.2-a+dotprod)
    set(FOVEA_FLAGS_neon_dot_fhm ${FOVEA_FLAGS_neon_dot}+fp16+fp16fml)
    set(FOVEA_FLAGS_neon_dot_fp16_bf16 ${FOVEA_FLAGS_neon_dot_fhm}+bf16)
    set(FOVEA_FLAGS_neon_bf16_i8mm ${FOVEA_FLAGS_neon_dot_fp16_bf16}+i8mm)
  endif()
  foreach(fovea_unit IN LISTS FOVEA_DISPATCH_ONLY)
    if(NOT fovea_unit IN_LIST FOVEA_UNITS)
      message(FATAL_ERROR "FOVEA_DISPATCH_ONLY has ${fovea_unit}; expected some of ${FOVEA_UNITS}.")
    endif()
  endforeach()
  list(FIND FOVEA_UNITS "${FOVEA_DISPATCH_UP_TO}" fovea_last)
  if(fovea_last GREATER_EQUAL 0)
    math(EXPR fovea_count "${fovea_last} + 1")
    list(SUBLIST FOVEA_UNITS 0 ${fovea_count} FOVEA_UNITS)
  elseif(FOVEA_DISPATCH_UP_TO)
    message(FATAL_ERROR "FOVEA_DISPATCH_UP_TO is ${FOVEA_DISPATCH_UP_TO}; expected one of ${FOVEA_UNITS}.")
  endif()
  if(FOVEA_DISPATCH_ONLY)
    list(JOIN FOVEA_DISPATCH_ONLY "|" fovea_wanted)
    list(FILTER FOVEA_UNITS INCLUDE REGEX "^(baseline|${fovea_wanted})$")
  endif()
endmacro()

function(fovea_add_dispatch include_dir)
  fovea_list_units()
  list(JOIN FOVEA_UNITS ") X(" names)
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/fovea_units/fovea_units.hpp"
       CONTENT "#pragma once\n#define FOVEA_UNITS(X) X(${names})\n")
  set(sources choose.cpp this_cpu.cpp c_api.cpp)
  list(TRANSFORM sources PREPEND "${include_dir}/fovea/dispatch/")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${FOVEA_FLAGS_baseline}")
  foreach(unit IN LISTS FOVEA_UNITS)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/fovea_units/${unit}.cpp")
    set(names "")
    if(NOT unit STREQUAL "baseline")
      string(REPLACE "_" "-" name "${unit}")
      set(names "#define FOVEA_UNIT ${unit}\n#define FOVEA_UNIT_NAME \"${name}\"\n")
    endif()
    file(CONFIGURE OUTPUT "${source}" CONTENT "${names}#include <fovea/dispatch/unit.hpp>\n")
    set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${FOVEA_FLAGS_${unit}}")
    list(APPEND sources "${source}")
  endforeach()

  # Compiled only if something links it.
  add_library(fovea_dispatch STATIC EXCLUDE_FROM_ALL ${sources})
  add_library(fovea::dispatch ALIAS fovea_dispatch)
  target_link_libraries(fovea_dispatch PUBLIC fovea::fovea)
  target_compile_definitions(fovea_dispatch PUBLIC FOVEA_DISPATCH)
  target_include_directories(fovea_dispatch PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/fovea_units")
  target_compile_options(fovea_dispatch PRIVATE ${FOVEA_DISPATCH_OPTIMIZATION})
  if(MINGW)
    target_compile_options(fovea_dispatch PRIVATE -fno-lto)  # it would part isa/sse2.hpp's macros from the kernels
  endif()
  # A unity build would mix the units' flags.
  set_target_properties(fovea_dispatch PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
endfunction()

# Sets fovea_NOT_FOUND_MESSAGE if it cannot.
function(fovea_add_library include_dir)
  if(TARGET fovea::fovea)
    return()
  endif()
  # Neither package accepts a range of major versions, so ask for none.
  if(NOT TARGET xsimd AND NOT EMSCRIPTEN)
    find_package(xsimd CONFIG QUIET)
    if(NOT TARGET xsimd)
      fovea_missing("xsimd 8.1 or later" libxsimd-dev xsimd xsimd)
      set(fovea_NOT_FOUND_MESSAGE "${fovea_NOT_FOUND_MESSAGE}" PARENT_SCOPE)
      return()
    endif()
  endif()

  add_library(fovea_headers INTERFACE)
  add_library(fovea::fovea ALIAS fovea_headers)
  target_include_directories(fovea_headers INTERFACE "${include_dir}")
  target_compile_features(fovea_headers INTERFACE cxx_std_17)
  if(TARGET xsimd)
    # Only its headers: Debian's target also asks for xtl, which Fovea does not use.
    get_target_property(xsimd_headers xsimd INTERFACE_INCLUDE_DIRECTORIES)
    target_include_directories(fovea_headers SYSTEM INTERFACE "${xsimd_headers}")
  endif()

  if(FOVEA_WITH_EIGEN AND NOT TARGET Eigen3::Eigen)
    find_package(Eigen3 CONFIG QUIET)
  endif()
  if(FOVEA_WITH_EIGEN AND TARGET Eigen3::Eigen)
    target_link_libraries(fovea_headers INTERFACE Eigen3::Eigen)
  endif()

  # Not every SLEEF package has a CMake config.
  if(FOVEA_WITH_SLEEF)
    find_path(FOVEA_SLEEF_INCLUDE_DIR sleef.h)
    find_library(FOVEA_SLEEF_LIBRARY sleef)
    if(FOVEA_SLEEF_INCLUDE_DIR AND FOVEA_SLEEF_LIBRARY)
      target_include_directories(fovea_headers SYSTEM INTERFACE "${FOVEA_SLEEF_INCLUDE_DIR}")
      target_link_libraries(fovea_headers INTERFACE "${FOVEA_SLEEF_LIBRARY}")
      target_compile_definitions(fovea_headers INTERFACE FOVEA_USE_SLEEF)
    endif()
  endif()

  fovea_add_dispatch("${include_dir}")
endfunction()
