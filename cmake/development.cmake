# Settings for the project's own tests, examples and benchmarks. None of them reaches a user's build.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(NOT CMAKE_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD 17)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(CMAKE_CROSSCOMPILING)
  set(default_arch "")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(default_arch -mcpu=native)
else()
  set(default_arch -march=native)
endif()
set(FOVEA_ARCH_FLAGS "${default_arch}" CACHE STRING "The CPU that tests and benchmarks are built for")
option(FOVEA_WITH_OPENMP "Use OpenMP in tests and benchmarks, if it is found" ON)
option(FOVEA_WERROR "Treat warnings as errors" OFF)

add_library(fovea_warnings INTERFACE)
target_compile_options(fovea_warnings INTERFACE -Wall -Wextra -Wpedantic -Wshadow -Wconversion
                                                $<$<BOOL:${FOVEA_WERROR}>:-Werror>)
target_compile_options(fovea_dispatch PRIVATE $<TARGET_PROPERTY:fovea_warnings,INTERFACE_COMPILE_OPTIONS>)

# The library as an engine built for this CPU would use it.
add_library(fovea_native INTERFACE)
target_link_libraries(fovea_native INTERFACE fovea::fovea fovea_warnings)
target_compile_options(fovea_native INTERFACE ${FOVEA_ARCH_FLAGS})
if(FOVEA_WITH_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(fovea_native INTERFACE OpenMP::OpenMP_CXX)
  endif()
endif()
find_package(Threads REQUIRED)

macro(fovea_require package debian brew conda)
  find_package(${package} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    fovea_missing("${package} for its tests or benchmarks" ${debian} ${brew} ${conda})
    message(FATAL_ERROR "${fovea_NOT_FOUND_MESSAGE} For the library alone, configure with `--preset library`.")
  endif()
endmacro()

fovea_require(Eigen3 libeigen3-dev eigen eigen)
