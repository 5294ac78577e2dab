# fovea-llama, against the public headers of an installed llama.cpp.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "fovea-llama needs Linux. Elsewhere, build the back end: see docs/ggml.md.")
endif()

set(FOVEA_LLAMA_HEADERS "" CACHE PATH "ggml's headers or llama.cpp's source, if FOVEA_LLAMA_PREFIX has neither")

# An installation, a checkout or its build folder, or a Python environment with llama-cpp-python.
file(GLOB packages "${FOVEA_LLAMA_PREFIX}/lib/python*/*-packages")
set(search "${FOVEA_LLAMA_PREFIX}" ${packages} NO_DEFAULT_PATH NO_CACHE)
find_library(ggml_base ggml-base PATHS ${search}
             PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE} bin build/bin ggml/src build/ggml/src)
find_path(ggml_headers ggml-backend.h PATHS ${FOVEA_LLAMA_HEADERS} ${search}
          PATH_SUFFIXES include ggml/include ../include ../../include ../ggml/include ../../ggml/include)
if(NOT ggml_base)
  message(FATAL_ERROR "There is no llama.cpp with shared libraries under ${FOVEA_LLAMA_PREFIX}: expected libggml-base.so there, or in its lib, bin or build/bin folder.")
endif()
if(ggml_base MATCHES "\\.a$")
  message(FATAL_ERROR "The llama.cpp under ${FOVEA_LLAMA_PREFIX} is a static build, which Fovea cannot serve. Build it with -DBUILD_SHARED_LIBS=ON.")
endif()
if(NOT ggml_headers)
  message(FATAL_ERROR "The llama.cpp under ${FOVEA_LLAMA_PREFIX} came without its headers. Install its development package, or unpack the source of the same version and pass that folder as --headers (FOVEA_LLAMA_HEADERS).")
endif()
file(STRINGS "${ggml_headers}/ggml.h" recent REGEX "ggml_version")
if(NOT recent)
  message(FATAL_ERROR "The llama.cpp under ${FOVEA_LLAMA_PREFIX} is too old for Fovea: its ggml has no ggml_version().")
endif()

add_library(fovea-llama-server MODULE server.cpp find_attention.cpp)
target_link_libraries(fovea-llama-server PRIVATE fovea::dispatch "${ggml_base}")
# Its kernels stay its own, whatever other Fovea the process holds.
target_link_options(fovea-llama-server PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
# A path would load this ggml into a program that has another.
set_target_properties(fovea-llama-server PROPERTIES SKIP_BUILD_RPATH ON INSTALL_RPATH "")

add_library(fovea-llama MODULE preload.cpp)
target_compile_features(fovea-llama PRIVATE cxx_std_17)
target_compile_options(fovea-llama PRIVATE -fno-exceptions)
target_compile_definitions(fovea-llama PRIVATE "FOVEA_LLAMA_SERVER=\"$<TARGET_FILE_NAME:fovea-llama-server>\"")
target_link_libraries(fovea-llama PRIVATE ${CMAKE_DL_LIBS} pthread)
target_link_options(fovea-llama PRIVATE LINKER:--as-needed)
set_target_properties(fovea-llama PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
add_dependencies(fovea-llama fovea-llama-server)

# Package managers keep a file's date, so an upgrade might not look newer than the last build.
file(SHA1 "${ggml_headers}/ggml.h" headers_hash)
file(SHA1 "${ggml_base}" library_hash)
foreach(target fovea-llama fovea-llama-server)
  target_compile_definitions(${target} PRIVATE FOVEA_GGML_HASH=${headers_hash}${library_hash})
  target_include_directories(${target} SYSTEM PRIVATE "${ggml_headers}")
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
endforeach()
configure_file(fovea-llama "${PROJECT_BINARY_DIR}/fovea-llama" COPYONLY)

if(FOVEA_INSTALL)
  # The launcher looks for the libraries beside its own file.
  set(folder "${CMAKE_INSTALL_LIBDIR}/fovea")
  install(TARGETS fovea-llama fovea-llama-server LIBRARY DESTINATION "${folder}")
  install(PROGRAMS fovea-llama DESTINATION "${folder}")
  file(RELATIVE_PATH launcher "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/fovea/fovea-llama")
  file(CREATE_LINK "${launcher}" "${CMAKE_CURRENT_BINARY_DIR}/fovea-llama" SYMBOLIC)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/fovea-llama" DESTINATION "${CMAKE_INSTALL_BINDIR}")
endif()

if(FOVEA_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  cmake_path(GET ggml_base PARENT_PATH ggml_libraries)
  add_executable(fovea_drop_in_tests ../tests/drop_in_test.cpp)
  target_include_directories(fovea_drop_in_tests SYSTEM PRIVATE "${ggml_headers}")
  target_link_libraries(fovea_drop_in_tests PRIVATE "${ggml_libraries}/libggml.so" "${ggml_base}"
                        fovea_reference fovea_warnings GTest::gtest_main)
  file(STRINGS "${ggml_headers}/ggml.h" row_lists REGEX "ggml_flash_attn_ext_rows")
  list(LENGTH row_lists row_list_lines)
  target_compile_definitions(fovea_drop_in_tests PRIVATE FOVEA_GGML_HAS_ROW_LISTS=$<BOOL:${row_list_lines}>)
  target_link_libraries(fovea-llama-server PRIVATE fovea_warnings)
  target_link_libraries(fovea-llama PRIVATE fovea_warnings)
  add_dependencies(fovea_drop_in_tests fovea-llama)
endif()
