# From outside the checkout, builds and runs the README's example in each way that a user can get
# Fovea. --quick leaves out the ways that compile fovea::dispatch: from C, and with pip.
set -euo pipefail
source tests/builds/setup.sh
need_library_packages
need git pkg-config:pkgconf

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
git ls-files -z --cached --others --exclude-standard | xargs -0 tar -c | tar -x -C "$work/source"
cd "$work"
git -C source init -q -b main
git -C source add -A
git -C source -c user.name=test -c user.email=test@example.invalid commit -q -m snapshot
awk '/^```/ { if (inside) exit; inside = /cpp/; next } inside' source/README.md >example.cpp

expect_example() { [[ $("$1") == "out[0] = 0.5, on "* ]] || die "$1 gave the wrong output"; }

consumer() {
  local directory=$1
  shift
  configure -S source/tests/builds/consumer -B "$directory" -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
  cmake --build "$directory" >"$directory/log" || die "$(cat "$directory/log")"
}

with_cmake() {
  say "$1"
  consumer "$2" -DSOURCE="$work/example.cpp" "${@:3}"
  expect_example "$2/example"
  [[ $(grep -c Building "$2/log") == 1 ]] || die "more than the example was built"
  [[ $(ninja -C "$2" -t targets all) != *@(fovea_tests|bench_)* ]] || die "tests or benchmarks were pulled in"
  if grep '"command".*example.cpp' "$2/compile_commands.json" | grep -E ' -(m|f|O|W)'; then die "flags were pulled in"; fi
}

configure -S source --preset library
cmake --install source/build/library --prefix "$work/first" >/dev/null
mv first moved # an install is relocatable
(cd source/build/library && cpack >/dev/null)
tar -xf source/build/library/fovea-*.tar.gz

with_cmake "find_package on an install" installed -DWAY=find_package -DCMAKE_PREFIX_PATH="$work/moved"
with_cmake "find_package on a CPack archive" archive -DWAY=find_package -DCMAKE_PREFIX_PATH="$(echo "$work"/fovea-*)"
with_cmake "FetchContent" fetched -DWAY=FetchContent -DFOVEA_URL="file://$work/source"
with_cmake "add_subdirectory" nested -DWAY=add_subdirectory -DFOVEA_DIRECTORY="$work/source"

say "pkg-config"
# shellcheck disable=SC2046
c++ -std=c++17 $(PKG_CONFIG_PATH=$work/moved/share/pkgconfig pkg-config --cflags fovea) example.cpp -o from_pkg_config
expect_example ./from_pkg_config

say "a bare -I"
c++ -std=c++17 -Isource/include example.cpp -o from_include
expect_example ./from_include

say "a missing dependency"
if cmake -S source/tests/builds/consumer -B missing -DWAY=find_package -DSOURCE="$work/example.cpp" \
  -DCMAKE_PREFIX_PATH="$work/moved" -DCMAKE_DISABLE_FIND_PACKAGE_xsimd=ON &>missing.log; then
  die "it configured without xsimd"
fi
grep -q libxsimd-dev missing.log || die "the message does not say how to get xsimd: $(cat missing.log)"

say "the library, its tests and its benchmarks without integrations/"
need libgtest-dev:googletest libbenchmark-dev:google-benchmark libgflags-dev:gflags nlohmann-json3-dev:nlohmann-json
git clone -q source bare && rm -r bare/integrations
configure -S bare -B bare/build -G Ninja
ninja -C bare/build -n >/dev/null

if [[ $(if_quick "$@" yes no) == no ]]; then
  say "fovea::dispatch from C, on an install"
  consumer from_c -DWAY=find_package -DCMAKE_PREFIX_PATH="$work/moved" -DSOURCE="$work/source/examples/from_c.c"
  from_c/example

  python_environment wheel pip
  build/venv-wheel/bin/pip wheel --quiet --no-deps -w dist ./source
  for package in dist/fovea-*.whl "git+file://$work/source"; do
    rm -rf build/venv-user
    python_environment user "$package"
    build/venv-user/bin/python source/integrations/python/examples/decode.py
  done
fi
say "install: every way works"
