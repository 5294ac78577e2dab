# Cross-compiles the headers and fovea::dispatch for Apple silicon, with Zig's Clang. Nothing runs.
set -euo pipefail
source tests/builds/cross.sh
need_zig

compile_for "${zig[@]}" c++ -target aarch64-macos -mcpu=apple_m2
say "macos: the headers compile"
[[ $(if_quick "$@" yes no) == no ]] || exit 0

# Zig names CPUs its own way, so these wrappers translate the units' -march.
mkdir -p build/macos
for tool in cc c++ ar ranlib; do
  target=$([[ $tool != c* ]] || echo -target aarch64-macos)
  cat >build/macos/$tool <<SCRIPT
#!/usr/bin/env bash
flags=()
for flag; do
  [[ \$flag != -march=armv8* ]] || flag=\$(sed 's/-march=armv8[^+]*/-mcpu=generic/; s/+fp16+/+fullfp16+/' <<<"\$flag")
  flags+=("\$flag")
done
exec $(printf '%q ' "${zig[@]}") $tool $target "\${flags[@]}"
SCRIPT
  chmod +x build/macos/$tool
done
configure -S tests/builds/consumer -B build/macos -G Ninja -DWAY=add_subdirectory -DFOVEA_DIRECTORY="$PWD" \
  -DSOURCE="$PWD/examples/from_c.c" -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 -DFOVEA_WITH_SLEEF=OFF \
  "$find_xsimd" -DCMAKE_{C_COMPILER="$PWD"/build/macos/cc,CXX_COMPILER="$PWD"/build/macos/c++} \
  -DCMAKE_{AR="$PWD"/build/macos/ar,RANLIB="$PWD"/build/macos/ranlib} -DCMAKE_INSTALL_NAME_TOOL=true
cmake --build build/macos
say "macos: linked build/macos/example, a C program on fovea::dispatch"
