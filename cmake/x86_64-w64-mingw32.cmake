# Cross-compiles with Debian's MinGW-w64, against the libraries that `./dev windows` puts under build/.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CXX_COMPILER x86_64-w64-mingw32-g++-posix)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)

get_filename_component(build "${CMAKE_CURRENT_LIST_DIR}/../build" ABSOLUTE)
set(CMAKE_FIND_ROOT_PATH "${build}/windows-root" "${build}/portable-root/usr")
foreach(kind PACKAGE INCLUDE LIBRARY)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()

set(CMAKE_CROSSCOMPILING_EMULATOR wine)
