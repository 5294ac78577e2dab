# The f64 reference, which the benchmarks use too.
add_library(fovea_reference STATIC reference.cpp)
target_include_directories(fovea_reference PUBLIC ..)
target_link_libraries(fovea_reference PUBLIC fovea::fovea fovea_warnings)
