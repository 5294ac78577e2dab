# Cross-compiles with Debian's g++-aarch64-linux-gnu, against the arm64 libraries that `./dev arm`
# unpacks into build/arm-root. Eigen comes from the host.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

get_filename_component(arm_root "${CMAKE_CURRENT_LIST_DIR}/../build/arm-root/usr" ABSOLUTE)
list(PREPEND CMAKE_PREFIX_PATH "${arm_root}")

# qemu takes the CPU to emulate from QEMU_CPU.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
