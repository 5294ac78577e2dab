# Shared by the scripts that build for another platform. They take its libraries from Debian.
source tests/builds/setup.sh
command -v apt-get >/dev/null || die "cross-compiling uses Debian's packages; on the platform itself, run ./dev test"
need_library_packages
need nlohmann-json3-dev

apt_state=$PWD/build/cross-apt

# With package lists of its own, so that the system's apt set-up stays as it is.
cross_apt() {
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::Lists="$apt_state/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$apt_state"
    -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$apt_state/sources") file
  if [[ ! -e $apt_state/complete ]]; then
    mkdir -p "$apt_state"/{lists/partial,sources}
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
      [[ ! -f $file ]] || sed 's/^Types: deb$/& deb-src/; s/^deb \(.*\)/&\ndeb-src \1/' "$file" >"$apt_state/sources/${file##*/}"
    done
    "${apt[@]}" update
    touch "$apt_state/complete"
  fi
  (cd "$apt_state" && "${apt[@]}" "$@")
}

# from_source PACKAGE PREFIX CMAKE_FLAG...: builds Debian's source of a library, and installs it there.
from_source() {
  local package=$1 prefix=$2 source=$apt_state/$1
  shift 2
  [[ ! -e $prefix/$package.complete ]] || return 0
  say "building $package into $prefix"
  cross_apt source --download-only "$package" >/dev/null
  mkdir -p "$source"
  tar -xf "$source"_*.orig.tar.?z -C "$source" --strip-components=1
  configure -Wno-dev -S "$source" -B "$prefix/$package" -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_GMOCK=OFF \
    -DBENCHMARK_ENABLE_TESTING=OFF -DBENCHMARK_ENABLE_WERROR=OFF -DREGISTER_INSTALL_PREFIX=OFF --no-warn-unused-cli \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib "$@" >/dev/null
  cmake --build "$prefix/$package" --target install >/dev/null
  touch "$prefix/$package.complete"
}

# The header-only libraries, apart from this machine's own C library beside them.
portable=$PWD/build/portable-root/usr
if [[ ! -d $portable ]]; then
  mkdir -p "${portable%/usr}"
  dpkg -L libxsimd-dev libeigen3-dev nlohmann-json3-dev | grep '^/usr/' | tar -c --no-recursion -T - 2>/dev/null | tar -x -C "${portable%/usr}"
fi
find_xsimd=-Dxsimd_DIR=$(echo "$portable"/lib/*/cmake/xsimd)

# compile_for COMPILER FLAG...: the files that differ between platforms, and one call, after
# any $first_header. Nothing is linked.
compile_for() {
  local flags=("$@" -std=c++17 -Wall -Wextra -Wshadow -Wconversion -Werror -Iinclude -isystem "$portable/include" -c -o build/cross.o)
  "${flags[@]}" include/fovea/dispatch/this_cpu.cpp
  "${flags[@]}" -O1 ${first_header:+-include "$first_header"} tests/builds/one_call.cpp
}

need_zig() {
  python_environment zig ziglang
  zig=("$PWD/build/venv-zig/bin/python" -m ziglang)
}

run_slice() {
  FOVEA_SWEEP_PERCENT=${FOVEA_SWEEP_PERCENT:-10} ctest --test-dir "$@" -j "$(jobs_count)" --output-on-failure |
    { grep -vE 'Start +[0-9]+:| Passed |^$' || true; }
}
