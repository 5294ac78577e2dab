"""Models the NEON inner loops with llvm-mca. None may spill, and those on f32 must reach 85% of
the FMA peak of a Neoverse V2. Loops that also convert f16 are shown without a bar: the conversion
takes the FMA pipes' slots."""

import re
import subprocess
import sys

FMA_PIPES = 4
ITERATIONS = 1000
TYPES = ("f32", "f16")
SOURCE = """
#include "fovea/isa/native.hpp"
#include "fovea/run/choose_products.hpp"
using namespace fovea::detail;
template <fovea::DType Type>
void* decode_products[] = {(void*)StreamedRowsQk<Neon, Format<Type>>::template multiply<4>,
                           (void*)StreamedRowsPv<Neon, Format<Type>>::template multiply<4>,
                           (void*)StreamedColumnsQk<Neon, Format<Type>>::template multiply<4>,
                           (void*)StreamedColumnsPv<Neon, Format<Type>>::template multiply<4>};
void* used[] = {(void*)BroadcastQk<Neon>::multiply<4>, (void*)BroadcastPv<Neon>::multiply<4>,
                decode_products<fovea::DType::f32>, decode_products<fovea::DType::f16>};
"""


def run(command, text):
    return subprocess.run(
        command.split(), input=text, text=True, capture_output=True, check=True
    ).stdout


def fma_count(loop):
    return sum("fmla" in line for line in loop)


def main_loop(body):
    """Of the innermost loops, the one with the most FMAs. A branch out of it, to take the next span
    to prefetch, counts as not taken."""
    lines = [line for line in body.split("\n") if not line.startswith("\t.")]
    loops, code, labels = [], [], {}
    for line in lines:
        if line.endswith(":"):
            labels[line[:-1]] = len(code)
            continue
        code.append(line)
        target = re.search(r"\.L\d+$", line)
        if target and target[0] in labels:
            loops.append(code[labels[target[0]] :])
            code, labels = [], {}
    return max(loops, key=fma_count)


def main():
    compiler = "aarch64-linux-gnu-g++ -std=c++17 -O2 -Iinclude -isystem build/arm-root/usr/include"
    assembly = run(f"{compiler} -S -o - -x c++ -", SOURCE)
    failed = modelled = 0
    print("NEON inner loops, modelled by llvm-mca for neoverse-v2:")
    for symbol, body in re.findall(r"^(_Z[\w.]+):\n(.*?)\.cfi_endproc", assembly, re.M | re.S):
        name = run("c++filt", symbol)
        name = re.sub(r"Format<\(fovea::DType\)(\d)> ", lambda m: TYPES[int(m[1])], name)
        name = re.sub(r"fovea::(detail::\w+::)?|void |Neon, |\(.*", "", name).strip()
        if not name.endswith("::multiply<4>"):
            continue
        loop = main_loop(body)
        code = re.sub(r"\.L\d+", "0", "\n".join(loop))
        report = run(
            f"llvm-mca-19 -mtriple=aarch64 -mcpu=neoverse-v2 -iterations={ITERATIONS}", code
        )
        cycles = int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / ITERATIONS
        share = fma_count(loop) / FMA_PIPES / cycles
        spills = sum(bool(re.search(r"\[(sp|x29)|^\tst", line)) for line in loop)
        bad = spills > 0 or (share < 0.85 and "f16" not in name)
        print(f"  {name:52} {share:4.0%} of FMA peak, {spills} spills{'  FAILED' if bad else ''}")
        failed += bad
        modelled += 1
    sys.exit(1 if failed or modelled != 10 else 0)


main()
