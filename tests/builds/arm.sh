# The tests for AArch64 under qemu, and a model of the NEON inner loops. With --benchmarks, static
# benchmarks instead. Emulated times mean nothing, so none are taken.
set -euo pipefail
source tests/builds/setup.sh
command -v apt-get >/dev/null || die "cross-compiling uses Debian's packages; on Arm itself, run ./dev test"
need_library_packages
need g++-aarch64-linux-gnu qemu-user

root=$PWD/build/arm-root
state=$PWD/build/arm-apt

# With package lists of its own, so that the system's apt set-up stays as it is.
arm_apt() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State::Lists="$state/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$state" \
    -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$state/sources" "$@"
}

if [[ ! -e $root/complete ]]; then
  packages=(libxsimd-dev libsleef-dev libsleef3 libgtest-dev libgflags-dev libgflags2.2)
  say "unpacking into $root, for arm64: ${packages[*]}"
  mkdir -p "$state"/{lists/partial,sources} "$root"
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    [[ ! -f $file ]] || sed 's/^Types: deb$/& deb-src/; s/^deb \(.*\)/&\ndeb-src \1/' "$file" >"$state/sources/${file##*/}"
  done
  (cd "$state" && arm_apt update && arm_apt download "${packages[@]}")
  for package in "$state"/*.deb; do dpkg -x "$package" "$root"; done
  touch "$root/complete"
fi

if [[ ${1:-} == --benchmarks ]]; then
  # Debian ships Google Benchmark only as a shared library, so build its source package.
  if [[ ! -e $root/usr/lib/libbenchmark.a ]]; then
    mkdir -p "$state/upstream"
    (cd "$state" && arm_apt source --download-only benchmark >/dev/null)
    tar -xf "$state"/benchmark_*.orig.tar.gz -C "$state/upstream" --strip-components=1
    configure -Wno-dev -S "$state/upstream" -B "$state/build" -G Ninja --toolchain "$PWD/cmake/aarch64-linux-gnu.cmake" \
      -DCMAKE_BUILD_TYPE=Release -DBENCHMARK_ENABLE_TESTING=OFF -DCMAKE_INSTALL_PREFIX="$root/usr" -DCMAKE_INSTALL_LIBDIR=lib
    cmake --build "$state/build" --target install >/dev/null
  fi
  configure --preset arm-bench
  cmake --build --preset arm-bench
  say "copy these to the device:" build/arm-bench/bench/bench_*
  exit
fi

need llvm-19
python3 tests/builds/model_neon.py

configure --preset arm-test -DFOVEA_TEST_SLICE="$(if_quick "$@" ON OFF)" -DFOVEA_DISPATCH_UP_TO=
cmake --build --preset arm-test
tests=$(ctest --preset arm-test -N)
[[ $tests == *SleefsVectorCodeIsWhatRuns* ]] || die "the arm64 SLEEF was not found"
for cpu in cortex-a53 max; do
  say "as $cpu"
  QEMU_CPU=$cpu qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm-test/tests/fovea_tests --gtest_filter='Isa.Dispatch*' --gtest_brief=1 |
    grep -E 'runs here|compiled only'
  QEMU_CPU=$cpu FOVEA_SWEEP_PERCENT=$(if_quick "$@" 2 10) ctest --preset arm-test -j "$(jobs_count)" \
    -R "$(if_quick "$@" 'RandomCalls|Isa|TypedApi|Blocks|Halves|Bf16Throughout|ZerosAndNegative' .)" | { grep -vE 'Start +[0-9]+:| Passed |^$' || true; }
done
