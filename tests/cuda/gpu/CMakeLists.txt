# The CUDA tests and benchmark for a real GPU. As a project of its own, which is how `./dev gpu` builds
# it, it needs only nvcc and GoogleTest's source.
cmake_minimum_required(VERSION 3.21)
project(fovea_gpu CXX CUDA)

set(FOVEA_GTEST_SOURCE "" CACHE PATH "GoogleTest's source; empty for an installed GoogleTest")
option(FOVEA_SPILLS_ARE_ERRORS "Fail on a register spill or a warning of nvcc's" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
get_filename_component(root ../../.. ABSOLUTE)
include_directories("${root}/include" "${root}/tests")

if(FOVEA_GTEST_SOURCE)
  set(BUILD_GMOCK OFF)
  add_subdirectory("${FOVEA_GTEST_SOURCE}" googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest CONFIG REQUIRED)
endif()

add_library(fovea_cuda_calls STATIC ../calls.cu)
add_library(fovea_cuda_small_cards OBJECT EXCLUDE_FROM_ALL small_cards.cu)
set_target_properties(fovea_cuda_small_cards PROPERTIES CUDA_ARCHITECTURES "86-real;89-real;120-real")
foreach(target fovea_cuda_calls fovea_cuda_small_cards)
  target_compile_options(${target} PRIVATE --threads=0 -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
                         "$<$<BOOL:${FOVEA_SPILLS_ARE_ERRORS}>:-Werror=all-warnings;-Xptxas=--warning-as-error>")
endforeach()

set(cases ../api_test.cpp ../attention_test.cpp)
set(support support/buffer.cpp support/random_spec.cpp support/scenario.cpp reference/reference.cpp cuda/mirror.cpp)
list(TRANSFORM support PREPEND "${root}/tests/")
set_source_files_properties(${cases} PROPERTIES COMPILE_OPTIONS -O0)
add_library(fovea_cuda_runtime STATIC runtime.cu)
add_executable(fovea_cuda_gpu_tests ${cases} ${support})
target_link_libraries(fovea_cuda_gpu_tests PRIVATE fovea_cuda_calls fovea_cuda_runtime GTest::gtest_main)

add_library(fovea_cuda_bench MODULE "${root}/bench/cuda/entry.cpp")
target_link_libraries(fovea_cuda_bench PRIVATE fovea_cuda_calls)
