"""Draws decode time against context length, from what `./dev bench --json=FILE` saved."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

COLOURS = {"BSHD": "tab:orange", "BHSD": "tab:blue", "BHDS": "tab:green"}  # of K
DASHES = {"BSHD": ":", "BHSD": "-", "BHDS": "--"}  # of V


def draw(results: dict[str, Any]) -> Figure:
    lengths, formats = results["lengths"], results["formats"]
    figure = Figure(figsize=(max(2.4 * len(formats), 5) + 1.4, 3.8), layout="constrained")
    panels = figure.subplots(1, len(formats), sharey=True, squeeze=False)[0]
    lines = {}
    for axes, (name, one) in zip(panels, formats.items(), strict=True):
        for pair, times in one["layouts"].items():
            k, v = pair.split("/")
            ms = [1e3 * seconds for seconds in times["decode_by_length"]]
            (lines[pair],) = axes.plot(lengths, ms, DASHES[v], color=COLOURS[k], linewidth=1.1)
        floor = [1e3 * seconds for seconds in one["floor_by_length"]]
        limit = axes.fill_between(lengths, floor, facecolor="0.88", edgecolor="0.5")
        axes.set_title(f"{name}, {one['precision']}", fontsize=10)
        axes.set_xticks([0, *lengths[-3:]])
        axes.set_xlabel("tokens of context")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylim(bottom=0)
    panels[0].set_ylabel("ms for a decode step, all layers")
    figure.legend(
        [*lines.values(), limit],
        [*lines, "beyond the\nmachine's limit"],
        title="K/V",
        loc="outside right center",
        frameon=False,
    )
    figure.suptitle(f"{results['model']['name']}. {results['machine']}", fontsize=9)
    return figure


def plot(results: dict[str, Any], picture: Path) -> None:
    # A model's name is text, even with dollar signs in it.
    style = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}
    with matplotlib.rc_context(style):
        draw(results).savefig(
            picture, metadata={"Date": None} if picture.suffix == ".svg" else None
        )


def main() -> None:
    parser = argparse.ArgumentParser("./dev plot", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "picture", type=Path, nargs="?", help="SVG, PNG or PDF; default: RESULTS.svg"
    )
    flags = parser.parse_args()
    picture = flags.picture or flags.results.with_suffix(".svg")
    try:
        plot(json.loads(flags.results.read_bytes()), picture)
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeError) as error:
        parser.error(f"{flags.results} is not a verdict from ./dev bench --json: {error!r}")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Drawn in {picture}")


if __name__ == "__main__":
    main()
