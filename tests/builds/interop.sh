# Fovea inside real engines, each installed from PyPI in an environment of its own.
set -euo pipefail
source tests/builds/setup.sh

python_tests=integrations/python/tests

check_python() {
  python_environment interop nanobind numpy 'onnx>=1.23' pytest
  build_python_module interop
  build/venv-interop/bin/python integrations/python/examples/decode.py
  build/venv-interop/bin/python -m pytest -q -s $python_tests/test_{module,fork,onnx}.py
}

check_transformers() {
  python_environment interop nanobind pytest torch 'transformers>=5.27'
  build_python_module interop
  follow docs/transformers.md "Run a model"
  build/venv-interop/bin/python -m pytest -q -s $python_tests/test_{torch,transformers*,smollm2}.py
}

check_llama_cpp() {
  need_test_packages
  python_environment llama pytest
  follow docs/llama-cpp.md "Install llama.cpp"
  follow docs/llama-cpp.md "Build the back end"
  configure --preset test -DFOVEA_GGML_SOURCE_DIR="$llama_source/ggml" -DFOVEA_GGML_LIBRARY_DIR="$llama_libraries"
  cmake --build --preset test --target fovea_ggml_tests
  configure --preset test -DFOVEA_GGML_SOURCE_DIR=
  build/test/integrations/ggml/fovea_ggml_tests --gtest_brief=1
  follow docs/llama-cpp.md "Convert a model"
  FOVEA_GGUF=$model FOVEA_GGML_BACK_END=$back_end build/venv-llama/bin/python -m pytest -q -s integrations/ggml/tests
  follow docs/llama-cpp.md "Run it"
}

check_executorch() {
  need_library_packages
  python_environment executorch pytest
  follow docs/executorch.md "Install and build"
  PYTHONPATH=$PYTHONPATH:integrations/executorch/examples \
    build/venv-executorch/bin/python -m pytest -q -s --disable-warnings -p no:logging integrations/executorch/tests
  follow docs/executorch.md "Time the layouts"
}

(($#)) || set -- python transformers llama-cpp executorch
[[ $1 != --quick ]] || set -- python
for part; do
  declare -F "check_${part/-/_}" >/dev/null ||
    die "there is no part called '$part'; expected python, transformers, llama-cpp or executorch"
done
for part; do "check_${part/-/_}"; done
