# Compiles the CUDA kernels, where a register spill is an error. On a GPU it then runs their tests,
# compute-sanitizer and the benchmark.
set -euo pipefail
source tests/builds/setup.sh

(($# == 0)) || [[ $* == --compile ]] || die "expected no argument, or --compile"
command -v nvcc >/dev/null || die "nvcc is not on PATH: install the CUDA toolkit, 12 or later"
need_test_packages

architectures='80-real;90-real'
gpu=$(nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null) || gpu=
[[ -z $gpu || $* == --compile ]] || architectures+=';90-virtual'
# Beside `./dev test`, whose test objects it shares.
configure --preset test -DFOVEA_TEST_GPU=ON -DCMAKE_CUDA_ARCHITECTURES="$architectures"
trap 'configure --preset test -DFOVEA_TEST_GPU=OFF' EXIT
cmake --build --preset test --target fovea_cuda_gpu_tests fovea_cuda_bench
echo "The kernels compile for sm_80 and sm_90 with no register spills."
[[ $* != --compile ]] || exit 0
[[ -n $gpu ]] || die "there is no NVIDIA GPU here, so no kernel was run. ./dev test runs them in emulation"

say "tests on $gpu"
tests=build/test/tests/cuda/fovea_cuda_gpu_tests
$tests --gtest_brief=1
command -v compute-sanitizer >/dev/null || die "compute-sanitizer, of the CUDA toolkit, is not on PATH"
for tool in memcheck racecheck synccheck; do
  say "compute-sanitizer's $tool"
  FOVEA_SWEEP_PERCENT=20 compute-sanitizer --tool $tool --error-exitcode 1 $tests --gtest_brief=1 --gtest_filter='-*MoreSequences*'
done
python_environment gpu torch numpy
build/venv-gpu/bin/python bench/cuda/compare.py build/test/tests/cuda/libfovea_cuda_bench.so
