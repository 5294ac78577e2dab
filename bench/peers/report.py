"""The table, the JSON and the chart of one run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

OURS = "Fovea"

METHOD = """## Method

- Each engine runs in a process of its own, which is stopped while the others run. A round times
  every path in a random order, for the median of 40 ms of calls. The best round of each
  engine's best path counts; results.json names that path.
- A peer's path that takes over 100 ms, and twice as long as the fastest peer's, gets one round.
  Over 1 s and four times as long, its first call is its time.
- All get the same stored values, and calls with few queries rotate over 256 MiB of caches. An error
  includes the rounding of the engine's output type.
- Fovea is called from Python, like the others, on a head-major cache. It uses the fast precision on
  q8_0 only, where ggml rounds the query too.
- ONNX Runtime's GroupQueryAttention and OpenVINO's PagedAttention also append the new tokens.
- ExecuTorch is its wheel, whose build may leave ATen's wider vectors off. Without AVX-512, zentorch
  calls PyTorch's kernel.
- ik_llama.cpp is not measured: it has no package. Nor is FlexAttention, which needs compiling."""


@dataclass
class Result:
    path: str
    seconds: float
    error: float  # relative L2, against f64 on the stored values


@dataclass
class Run:
    cpu: str
    threads: int
    rounds: int
    versions: dict[str, str] = field(default_factory=dict)
    # By "row type", then by engine: its fastest path.
    results: dict[str, dict[str, Result]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def margins(self) -> dict[str, tuple[float, str]]:
        """For each case that a peer ran: the fastest peer's time over Fovea's, and its name."""
        return {
            case: min(
                (r.seconds / by[OURS].seconds, name) for name, r in by.items() if name != OURS
            )
            for case, by in self.results.items()
            if len(by) > 1
        }


def _table(run: Run) -> str:
    margins = run.margins()
    rows = []
    for case, results in run.results.items():
        cells = {name: f"{r.seconds * 1e3:.4g} ({r.error:.0e})" for name, r in results.items()}
        margin = "{:.2f}x {}".format(*margins[case]) if case in margins else "-"
        rows.append([case, margin, *(cells.get(name, "-") for name in run.versions)])
    parts = [
        "# Fovea beside its peers",
        f"Written by `./dev peers`. {run.cpu}, {run.threads} threads, best of {run.rounds} rounds.",
        ", ".join(f"{name} ({version})" for name, version in run.versions.items()) + ".",
        "Milliseconds for one call, and the relative L2 error against f64. A dash is a type that "
        "the engine lacks, unless a failure is listed below.",
        tabulate(rows, ["", "over the fastest peer", *run.versions], "github"),
    ]
    if ratios := [ratio for ratio, _ in margins.values()]:
        parts.append(f"Geometric mean {geometric_mean(ratios):.2f}x; least {min(ratios):.2f}x.")
    if run.failures:
        parts += ["## Could not be run", "\n".join(f"- {line}" for line in run.failures)]
    return "\n\n".join([*parts, METHOD]) + "\n"


def _draw_chart(run: Run, file: Path) -> None:
    margins = {tuple(case.split()): ratio for case, (ratio, _) in run.margins().items()}
    rows, types = (list(dict.fromkeys(case[i] for case in margins)) for i in range(2))
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.subplots()
    width = 0.84 / len(types)
    for index, dtype in enumerate(types):
        places = [row + (index + 0.5) * width - 0.42 for row in range(len(rows))]
        heights = [margins.get((row, dtype), 0) for row in rows]
        axes.bar_label(axes.bar(places, heights, width, label=dtype), fmt="%.1f", fontsize=7)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(rows)), rows, fontsize=8)
    axes.set_ylabel("speed over the fastest peer")
    axes.set_title(f"{run.cpu}, {run.versions[OURS]}, {run.threads} threads", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="cache type", frameon=False, ncols=len(types), fontsize=8)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(file, metadata={"Date": None})


def write_report(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(asdict(run), indent=1) + "\n")
    (folder / "README.md").write_text(table := _table(run))
    if run.margins():
        _draw_chart(run, folder / "chart.svg")
    print(f"{table}\nWritten to {folder}/")
