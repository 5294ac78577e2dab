# Files built with different ISA flags must be able to share one program. At -O0 nothing is
# inlined, so any function that two of them share could come from the wider one.
set -euo pipefail
source tests/builds/setup.sh
[[ $(uname -m) == x86_64 ]] || die "this check needs an x86-64 Linux machine"
need_library_packages
need qemu-user binutils

out=build/isa
compiler=${CXX:-c++}
configure --preset library -B $out -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DFOVEA_DISPATCH_OPTIMIZATION=
cmake --build $out --target fovea_dispatch >/dev/null
units=($out/CMakeFiles/fovea_dispatch.dir/fovea_units/*.o)

say "the units of fovea::dispatch share no weak function"
shared=$(for unit in "${units[@]}"; do nm --defined-only "$unit" | awk '$2 == "W" { print $3 }'; done | sort | uniq -d |
  { grep -v '^__clang_call_terminate$' || true; } | c++filt)
[[ -z $shared ]] || die "these are shared:"$'\n'"$shared"
(($(nm --defined-only "${units[0]}" | grep -c ' W ') > 100)) || die "expected weak functions at -O0"

caller() { "$compiler" -std=c++17 -O0 -Iinclude -DCALLER="call_$1" "${@:2}" -c tests/builds/mixed_isa/caller.cpp -o "$out/$1.o"; }
caller avx512 -march=skylake-avx512 &
caller avx2 -march=haswell
wait $!
caller baseline &
caller dispatch -DFOVEA_DISPATCH
wait $!

say "nor do files with different flags share one of Fovea's"
shared=$(for file in baseline avx2 avx512; do nm --defined-only $out/$file.o | awk '$2 == "W" { print $3 }'; done |
  sort | uniq -d | { grep -E '^_ZZ?NK?5fovea' || true; } | c++filt)
[[ -z $shared ]] || die "these are shared:"$'\n'"$shared"

rest=($out/CMakeFiles/fovea_dispatch.dir/include/fovea/dispatch/{choose,this_cpu}.cpp.o tests/builds/mixed_isa/main.cpp)
narrow_first=($out/{baseline,dispatch}.o "${units[@]}" $out/{avx2,avx512}.o)
mapfile -t wide_first < <(printf '%s\n' "${narrow_first[@]}" | tac)
"$compiler" "${narrow_first[@]}" "${rest[@]}" -o $out/narrow_first
"$compiler" "${wide_first[@]}" "${rest[@]}" -o $out/wide_first

say "header-only baseline, header-only AVX2 and dispatch, in both link orders"
for program in narrow_first wide_first; do
  for case in "Nehalem:sse2 - sse2 " "Haswell:sse2 avx2 avx2 "; do
    used=$(qemu-x86_64 -cpu "${case%%:*}" $out/$program 2> >(grep -v "TCG doesn't support" >&2))
    echo "$program as ${case%%:*}: $used"
    [[ $used == "${case#*:}" ]] || die "expected ${case#*:}"
  done
done
