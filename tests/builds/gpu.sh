# The CUDA back end on a real GPU. It installs nothing, so it needs no network: see docs/cuda.md.
set -euo pipefail
source tests/builds/setup.sh

usage="usage: ./dev gpu [prepare | compile [--quick] | tests | sanitizers | bench]... [--out DIR]"
parts=() quick= out=$PWD/build/gpu-results
while (($#)); do
  case $1 in
    prepare | compile | --compile | tests | sanitizers | bench) parts+=("${1#--}") ;;
    --quick) quick=yes ;;
    --out)
      [[ -n ${2:-} ]] || die "$usage"
      out=$(cd "${FOVEA_CALLER:-.}" && mkdir -p -- "$2" && cd -- "$2" && pwd)
      shift
      ;;
    *) die "$usage" ;;
  esac
  shift
done
((${#parts[@]})) || parts=(tests bench sanitizers)

googletest=$PWD/build/gpu-deps/googletest

# build FOLDER ARCHITECTURES STRICT TARGET...
build() {
  command -v nvcc >/dev/null || die "nvcc is not on PATH: install the CUDA toolkit, 12 or later"
  command -v cmake >/dev/null || die "cmake is not on PATH"
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=Ninja; fi
  configure -S tests/cuda/gpu -B "$1" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE=-O1 -DCMAKE_CUDA_ARCHITECTURES="$2" \
    -DFOVEA_SPILLS_ARE_ERRORS="$3" -DFOVEA_GTEST_SOURCE="$([[ ! -d $googletest ]] || echo "$googletest")" ||
    die "if GoogleTest is missing, run ./dev gpu prepare on a machine with a network, and copy build/gpu-deps here"
  cmake --build "$1" -j "$(jobs_count)" --target "${@:4}" | { grep -v '^\[' || true; }
}

# For the first GPU alone. Another nvcc's spills are worth a warning, not the run.
build_for_this_gpu() {
  local gpu
  gpu=$(nvidia-smi --query-gpu=compute_cap,name --format=csv,noheader 2>/dev/null | head -n 1) || true
  [[ $gpu == [0-9]* ]] || die "there is no NVIDIA GPU here. ./dev test runs the kernels in emulation"
  mkdir -p "$out"
  { echo "$gpu"; nvcc --version | tail -n 2; } >"$out/machine.txt" || true
  gpu=${gpu%%,*}
  build build/gpu "${gpu/./}-real" OFF "$1"
}

prepare() {
  need googletest
  [[ -d /usr/src/googletest ]] || die "unpack GoogleTest's source as $googletest"
  mkdir -p "${googletest%/*}"
  cp -rT /usr/src/googletest "$googletest"
  say "copy build/gpu-deps to the GPU's machine with the checkout: $(du -sh "$googletest" | cut -f 1)"
}

compile() {
  if [[ $quick ]]; then
    build build/gpu-compile 90-real ON fovea_cuda_bench fovea_cuda_runtime fovea_cuda_small_cards
    say "no register spills: every kernel for sm_90, and the small tiling for sm_86, sm_89 and sm_120"
  else
    build build/gpu-compile "80-real;86-real;89-real;90-real;120-real" ON all
    say "no register spills: every kernel for sm_80, sm_86, sm_89, sm_90 and sm_120"
  fi
}

tests() {
  build_for_this_gpu fovea_cuda_gpu_tests
  build/gpu/fovea_cuda_gpu_tests --gtest_brief=1 --gtest_output="xml:$out/tests.xml" 2>&1 | tee "$out/tests.txt"
}

# Whether it can watch a kernel on this GPU, which some virtual machines do not allow.
sanitizer_works() {
  compute-sanitizer --tool "$1" --error-exitcode 1 build/gpu/fovea_cuda_gpu_tests --gtest_filter='*TheLowestFinite*' &>"$2" ||
    ! grep -qiE 'not supported|unsupported|not found|failed to (init|attach)|unable to' "$2"
}

sanitizers() {
  build_for_this_gpu fovea_cuda_gpu_tests
  local tool log verdict failed=0
  : >"$out/sanitizers.txt"
  for tool in memcheck racecheck synccheck; do
    log=$out/$tool.txt verdict=passed
    if sanitizer_works $tool "$log"; then
      FOVEA_SWEEP_PERCENT=20 timeout 100 compute-sanitizer --tool $tool --error-exitcode 1 build/gpu/fovea_cuda_gpu_tests \
        --gtest_filter='-*MoreSequences*:*LongRows*' &>"$log" || verdict=$?
      case $verdict in
        passed) ;;
        124) verdict="NOT FINISHED in 100 s, with $(grep -c '^========= [IER]' "$log" || true) errors so far" failed=1 ;;
        *) verdict=FAILED failed=1 ;;
      esac
    else
      verdict="not run"
    fi
    echo "$tool: $verdict; see $log" | tee -a "$out/sanitizers.txt"
  done
  return $failed
}

bench() {
  python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null ||
    die "the benchmark needs a python3 on PATH with PyTorch for this GPU"
  build_for_this_gpu fovea_cuda_bench
  python3 -u bench/cuda/compare.py build/gpu/libfovea_cuda_bench.so 2>&1 | tee "$out/bench.txt"
}

# A part that fails does not cost the others their turn on the GPU.
status=0
set +e
for part in "${parts[@]}"; do
  (set -e && $part)
  (($? == 0)) || { status=1 && echo "./dev gpu $part failed" >&2; }
done
exit $status
