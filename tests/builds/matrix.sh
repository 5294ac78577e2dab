# Builds and runs a slice of the tests with other compilers, standards, flags and library versions,
# always with -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror. Each value of each axis
# appears at least once. Arguments name rows; --quick is one row, the warnings and the budget.
set -euo pipefail
source tests/builds/setup.sh
need_test_packages

fast_math="-ffast-math -fno-finite-math-only"
lean="-fno-exceptions -fno-rtti"
newest=$PWD/build/conda-newest

row() {
  local directory=build/matrix/$1 compiler=$2 standard=$3 flags=$4
  shift 4
  configure --preset test -B "$directory" -DFOVEA_WERROR=ON -DFOVEA_TEST_SLICE=ON -DCMAKE_CXX_COMPILER="$compiler" \
    -DCMAKE_CXX_STANDARD="$standard" -DCMAKE_CXX_FLAGS="$flags" -DFOVEA_DISPATCH_ONLY=avx2 "$@"
  cmake --build "$directory" -- -k 0 | { grep -v '^\[' || true; }
  FOVEA_SWEEP_PERCENT=${FOVEA_SWEEP_PERCENT:-15} ctest --test-dir "$directory" -j "$(jobs_count)" --output-on-failure | { grep -vE 'Start +[0-9]+:| Passed |^$' || true; }
}

old_gcc() { need g++-12 && row "$1" g++-12 "${@:2}"; }
old_clang() { need clang-14 libomp-14-dev libclang-rt-14-dev && row "$1" clang++-14 "${@:2}"; }

# The newest compilers, xsimd, Eigen and SLEEF on conda-forge.
new() {
  if [[ ! -x $newest/bin/clang++ ]]; then
    command -v micromamba >/dev/null || die "the newest compilers come from conda-forge: install micromamba"
    say "installing with micromamba into $newest"
    micromamba create -q -y -p "$newest" -c conda-forge gxx clangxx xsimd eigen sleef gtest llvm-openmp
  fi
  row "$2" "$newest/bin/$1" "${@:3}" -DCMAKE_PREFIX_PATH="$newest" -DFOVEA_DISPATCH_ONLY= \
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath,$newest/lib"
}

# The whole suite under Clang, and the lines of the headers that it never ran on this CPU. Its counters
# keep a few loops from being unrolled.
coverage() {
  need llvm-14
  local out=$PWD/build/matrix/coverage
  rm -rf "$out/profiles"
  LLVM_PROFILE_FILE=$out/profiles/%2m.profraw FOVEA_SWEEP_PERCENT=100 old_clang coverage 17 "-fprofile-instr-generate -fcoverage-mapping -Wno-pass-failed" \
    -DFOVEA_TEST_SLICE=OFF -DCMAKE_CXX_FLAGS_RELEASE=-O1 -DFOVEA_DISPATCH_ONLY="avx2;avx512_vnni"
  llvm-profdata-14 merge "$out"/profiles/* -o "$out/all.profdata"
  llvm-cov-14 export -format=lcov -instr-profile="$out/all.profdata" "$out/tests/fovea_tests" -object="$out/tests/cuda/fovea_cuda_twin_tests" include |
    awk -F '[:,]' '$1 == "SF" { file = $2 } $1 == "DA" { ++lines; if ($3 == 0) { print file ":" $2; ++missed } }
                   END { print missed + 0 " of " lines " lines never ran" }' | tee "$out/missed.txt" | tail -n 1
  echo "they are listed in $out/missed.txt"
}

strict=(-std=c++17 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -march=native -Iinclude -isystem /usr/include/eigen3)

headers() {
  (cd include && find fovea -name '*.hpp' -not -name 'ggml*') |
    xargs -P "$(jobs_count)" -I{} bash -c 'echo "#include <$0>" | c++ "$@" -fsyntax-only -x c++ -' {} "${strict[@]}"
  cc -std=c99 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -x c include/fovea/fovea.h
}

# Warnings that engines turn on, beyond those of the other rows.
warnings() {
  need clang-14
  for compiler in c++ clang++-14; do
    echo '#include <fovea/dispatch/unit.hpp>' | $compiler "${strict[@]}" -Wdouble-promotion -fsyntax-only -x c++ -
  done
}

# The size is checked. The time is only shown: it depends on the machine and its load.
budget() {
  mkdir -p build/matrix
  local object=build/matrix/one_call.o bytes TIMEFORMAT='one call compiles in %R s'
  time c++ "${strict[@]}" -O2 -c tests/builds/one_call.cpp -o $object
  bytes=$(size $object | awk 'NR == 2 { print $1 }')
  echo "and takes $((bytes / 1024)) KiB of code"
  ((bytes <= 200 * 1024)) || die "expected at most 200 KiB"
  if nm -C $object | grep -E '(Qk|Pv)<.*Format<\(fovea::DType\)[^0]'; then die "unused formats were compiled"; fi
}

rows=("$@")
[[ ${1:-} != --quick ]] || rows=(clang14-sanitize warnings budget)
((${#rows[@]})) || rows=(gcc12-lean gcc12-fast-math clang14-fast-math clang14-sanitize clang14-tsan gcc-newest clang-newest coverage headers warnings budget)

for name in "${rows[@]}"; do
  say "matrix: $name"
  case $name in
    gcc12-lean) old_gcc "$name" 17 "$lean" -DFOVEA_WITH_SLEEF=OFF -DFOVEA_WITH_OPENMP=OFF -DFOVEA_DISPATCH_ONLY= ;;
    gcc12-fast-math) old_gcc "$name" 20 "$fast_math" ;;
    clang14-fast-math) old_clang "$name" 17 "$fast_math $lean" ;;
    # The most that one build can check, for --quick.
    clang14-sanitize)
      old_clang "$name" 17 "$fast_math $lean -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope" \
        -DCMAKE_CXX_FLAGS_RELEASE=-O1 -DFOVEA_DISPATCH_OPTIMIZATION= -DFOVEA_ARCH_FLAGS= -DFOVEA_DISPATCH_ONLY=baseline
      ;;
    # TSan does not understand OpenMP's barriers, so here the executor is std::thread.
    clang14-tsan) old_clang "$name" 20 -fsanitize=thread -DFOVEA_WITH_OPENMP=OFF -DFOVEA_WITH_SLEEF=OFF ;;
    gcc-newest) new g++ "$name" 23 "" ;;
    clang-newest) new clang++ "$name" 23 "" ;;
    coverage | headers | warnings | budget) $name ;;
    *) die "there is no row called $name" ;;
  esac
done
say "matrix: ${#rows[@]} rows passed"
