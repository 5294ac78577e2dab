# ggml does not install its back-end header, and changes it without notice: use the engine's source.
if(NOT EXISTS "${FOVEA_GGML_SOURCE_DIR}/src/ggml-backend-impl.h")
  message(FATAL_ERROR "FOVEA_GGML_SOURCE_DIR is ${FOVEA_GGML_SOURCE_DIR}; expected the ggml folder of llama.cpp's source.")
endif()
set(FOVEA_GGML_LIBRARY_DIR "" CACHE PATH "The folder with the engine's libggml-base")

add_library(fovea_ggml_headers INTERFACE)
target_include_directories(fovea_ggml_headers SYSTEM INTERFACE "${FOVEA_GGML_SOURCE_DIR}/include" "${FOVEA_GGML_SOURCE_DIR}/src")
target_link_directories(fovea_ggml_headers INTERFACE "${FOVEA_GGML_LIBRARY_DIR}")
target_link_libraries(fovea_ggml_headers INTERFACE fovea::dispatch ggml-base)

add_library(ggml-fovea MODULE backend.cpp)
target_link_libraries(ggml-fovea PRIVATE fovea_ggml_headers)
# ggml's CPU back end uses OpenMP too, so the two share their threads.
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(ggml-fovea PRIVATE OpenMP::OpenMP_CXX)

if(FOVEA_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  add_executable(fovea_ggml_tests tests/attention_test.cpp tests/append_test.cpp)
  target_link_libraries(fovea_ggml_tests PRIVATE fovea_ggml_headers ggml ggml-cpu fovea_reference fovea_warnings GTest::gtest_main)
  target_compile_definitions(fovea_ggml_tests PRIVATE FOVEA_GGML_BACKEND="$<TARGET_FILE:ggml-fovea>")
  add_dependencies(fovea_ggml_tests ggml-fovea)
endif()
