add_library(fovea_test_support STATIC support/buffer.cpp support/eigen_engines.cpp support/engines.cpp
            support/random_spec.cpp support/scenario.cpp support/twin.cpp)
fovea_require(GTest libgtest-dev googletest gtest)
target_link_libraries(fovea_test_support PUBLIC fovea_reference fovea_native fovea::dispatch GTest::gtest_main)
add_executable(fovea_tests sweep_test.cpp same_bits_test.cpp)
target_link_libraries(fovea_tests PRIVATE fovea_test_support)
