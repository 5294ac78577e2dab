find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE missing)
if(missing)
  message(FATAL_ERROR "The Python module needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN fovea NOMINSIZE NB_SUPPRESS_WARNINGS
                    src/aten.cpp src/linear.cpp src/module.cpp src/tensors.cpp src/threads.cpp)
target_link_libraries(_core PRIVATE fovea::dispatch ${CMAKE_DL_LIBS})

find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX)
endif()

# An importable package in the build tree too: put <build>/integrations/python on PYTHONPATH.
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fovea")
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" fovea/*.py)
foreach(file IN LISTS python_files)
  configure_file(${file} ${file} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION fovea)
endif()
if(FOVEA_PORTABLE_WHEEL)
  # The OpenMP runtime keeps its name, which auditwheel would change. A process loads one library of
  # each name, so Fovea and PyTorch share their threads whichever comes first.
  file(REAL_PATH "${OpenMP_gomp_LIBRARY}" runtime)
  install(PROGRAMS "${runtime}" DESTINATION fovea/lib RENAME libgomp.so.1)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
endif()
