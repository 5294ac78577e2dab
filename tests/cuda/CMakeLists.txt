# The same tests run on the twin of the device primitives, and with FOVEA_TEST_GPU on a GPU.
add_library(fovea_cuda_cases OBJECT api_test.cpp attention_test.cpp mirror.cpp)
target_link_libraries(fovea_cuda_cases PUBLIC fovea_scenarios GTest::gtest_main)
set_source_files_properties(api_test.cpp attention_test.cpp twin_test.cpp PROPERTIES COMPILE_OPTIONS -O0)

find_package(Boost CONFIG QUIET COMPONENTS context)
if(Boost_FOUND)
  add_executable(fovea_cuda_twin_tests calls.cpp twin.cpp twin_runtime.cpp twin_test.cpp)
  set_source_files_properties(calls.cpp PROPERTIES COMPILE_OPTIONS -O1)
  target_link_libraries(fovea_cuda_twin_tests PRIVATE fovea_cuda_cases Boost::context)
  gtest_discover_tests(fovea_cuda_twin_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
else()
  message(WARNING "Boost.Context was not found, so the CUDA kernels will not be tested on the CPU.")
endif()

if(FOVEA_TEST_GPU)
  add_subdirectory(gpu)
endif()

# What bench/cuda/compare.py calls, on the CPU's kernels, for rehearse_compare.py.
add_library(fovea_cuda_bench_on_cpu MODULE EXCLUDE_FROM_ALL on_cpu.cpp "${PROJECT_SOURCE_DIR}/bench/cuda/entry.cpp")
target_include_directories(fovea_cuda_bench_on_cpu PRIVATE ..)
target_link_libraries(fovea_cuda_bench_on_cpu PRIVATE fovea::dispatch fovea_warnings)
