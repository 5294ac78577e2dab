# The parts of the layout benchmark that take no times.
fovea_require(nlohmann_json nlohmann-json3-dev nlohmann-json nlohmann_json)
add_executable(fovea_bench_tests config_test.cpp race_test.cpp ../layouts/config.cpp ../layouts/race.cpp)
target_include_directories(fovea_bench_tests PRIVATE ..)
target_compile_options(fovea_bench_tests PRIVATE -O0)
target_link_libraries(fovea_bench_tests PRIVATE fovea_warnings GTest::gtest_main nlohmann_json::nlohmann_json)
gtest_discover_tests(fovea_bench_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
