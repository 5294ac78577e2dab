# The tests for AArch64 under qemu, and a model of the kernels. With --benchmarks, static
# benchmarks instead. Emulated times mean nothing, so none are taken.
set -euo pipefail
source tests/builds/cross.sh
need g++-aarch64-linux-gnu qemu-user

root=$PWD/build/arm-root
if [[ ! -e $root/complete ]]; then
  packages=(libxsimd-dev libsleef-dev libsleef3 libgtest-dev libgflags-dev libgflags2.2)
  say "unpacking into $root, for arm64: ${packages[*]}"
  cross_apt download "${packages[@]}"
  for package in "$apt_state"/*.deb; do dpkg -x "$package" "$root"; done
  touch "$root/complete"
fi

if [[ ${1:-} == --benchmarks ]]; then
  # Debian ships Google Benchmark only as a shared library.
  from_source benchmark "$root/usr" --toolchain "$PWD/cmake/aarch64-linux-gnu.cmake" \
    -DHAVE_STD_REGEX=ON -DHAVE_POSIX_REGEX=ON -DHAVE_STEADY_CLOCK=ON
  configure --preset arm-bench
  cmake --build --preset arm-bench
  say "docs/platforms.md says how to run these on a phone:" build/arm-bench/bench/bench_*
  exit
fi

configure --preset arm-test -DFOVEA_TEST_SLICE="$(if_quick "$@" ON OFF)" \
  -DFOVEA_DISPATCH_ONLY="$(if_quick "$@" neon_bf16_i8mm "")"
cmake --build --preset arm-test
tests=$(ctest --preset arm-test -N)
[[ $tests == *SleefsVectorCodeIsWhatRuns* ]] || die "the arm64 SLEEF was not found"

# The newest CPU runs every unit, so the others need only show that they get their own.
for case in cortex-a53:neon $(if_quick "$@" "" "cortex-a76:neon-dot neoverse-n1:neon-dot") max:neon-bf16-i8mm; do
  export QEMU_CPU=${case%:*}
  best=$(qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm-test/tests/fovea_tests --gtest_filter='Isa.*:Sweep.FastDecode*' |
    sed -n 's/: runs here//p' | tail -n 1)
  echo "as $QEMU_CPU: $best"
  [[ $best == "${case#*:}" ]] || die "expected ${case#*:}"
done
FOVEA_SWEEP_PERCENT=$(if_quick "$@" 2 10) run_slice build/arm-test \
  -R "$(if_quick "$@" 'RandomCalls|TypedApi|Blocks|Halves|Bf16Throughout|ZerosAndNegative|Workspace.DoesNotGrow' .)"

say "a user's -mcpu does not widen the baseline unit under Clang"
need clang-14
configure --preset library -B build/arm-clang -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 "$find_xsimd" \
  -DCMAKE_CXX_COMPILER=clang++-14 -DCMAKE_CXX_COMPILER_TARGET=aarch64-linux-gnu -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY \
  -DCMAKE_CXX_FLAGS="-mcpu=neoverse-v1 -S -emit-llvm" -DFOVEA_WITH_SLEEF=OFF
baseline=CMakeFiles/fovea_dispatch.dir/include/fovea/dispatch/this_cpu.cpp.o
cmake --build build/arm-clang --target $baseline
[[ $(grep -o '"target-cpu"="[^"]*"\|+sve' build/arm-clang/$baseline | sort -u) == '"target-cpu"="generic"' ]] ||
  die "it has another CPU's features"

need llvm-19
aarch64-linux-gnu-g++ -std=c++17 -O2 -static -Iinclude tests/builds/traced_call.cpp build/arm-test/libfovea_dispatch.a \
  -o build/arm-test/traced_call
python3 tests/builds/model_arm.py build/arm-test/traced_call $(if_quick "$@" "" --calls)
