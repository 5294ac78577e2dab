if(NOT EXISTS "${FOVEA_EXECUTORCH_DIR}/include/executorch")
  message(FATAL_ERROR "FOVEA_EXECUTORCH_DIR is ${FOVEA_EXECUTORCH_DIR}; expected the folder of the installed executorch package.")
endif()

# The wheel's own CMake targets need CMake 3.28. Without ET_USE_THREADPOOL, parallel_for is serial.
add_library(fovea_executorch SHARED src/operators.cpp)
target_include_directories(fovea_executorch SYSTEM PRIVATE "${FOVEA_EXECUTORCH_DIR}/include"
                           "${FOVEA_EXECUTORCH_DIR}/include/executorch/runtime/core/portable_type/c10")
target_compile_definitions(fovea_executorch PRIVATE C10_USING_CUSTOM_GENERATED_MACROS ET_EVENT_TRACER_ENABLED ET_USE_THREADPOOL)
target_link_directories(fovea_executorch PRIVATE "${FOVEA_EXECUTORCH_DIR}/lib")
target_link_libraries(fovea_executorch PRIVATE fovea::dispatch executorch executorch_threadpool)

# An importable package in the build tree: put <build>/integrations/executorch on PYTHONPATH.
set_target_properties(fovea_executorch PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fovea_executorch")
file(GLOB python_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" fovea_executorch/*.py)
foreach(file IN LISTS python_files)
  configure_file(${file} ${file} COPYONLY)
endforeach()
