"""Draw the tables of docs/benchmarks.md as docs/images/speed.png: python benchmarks/chart.py"""

import re
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
OURS, THEIRS = "#1f6fb2", "#b4bcc6"

# Each panel's title, and a pattern for the first cell of its table.
PANELS = {
    "Loading original photos, images/s": r"[\d,]+ original photos",
    "Loading photos resized to 256 px, images/s": r"[\d,]+ photos from `--resize 256`",
    "Loading decoded photos, images/s": r"[\d,]+ photos decoded at 256 px",
    "Loading Criteo, rows/s": r"[\d,]+ shuffled Criteo rows",
    "Publishing photos, images/s": r"[\d,]+ photos",
    "Publishing Criteo binaries, rows/s": r"[\d,]+ Criteo rows",
}
NOT_PEERS = ("A bare copy", "Row-by-row")


def rates(page: str, header: str) -> dict[str, int]:
    [rows] = re.findall(rf"^\| {header} \| Per second .*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    cells = (row.replace("`", "").split(" | ") for row in rows.splitlines())
    found = {name.removeprefix("| "): int(rate.replace(",", "")) for name, rate, *_ in cells}
    return {name: rate for name, rate in found.items() if not name.startswith(NOT_PEERS)}


def draw(axes: Axes, title: str, found: dict[str, int]) -> None:
    names = sorted(found, key=found.__getitem__)
    colours = [OURS if name.startswith("shardmill") else THEIRS for name in names]
    bars = axes.barh(names, [found[name] for name in names], 0.7, color=colours)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(xticks=[], xlim=(0, 1.35 * max(found.values())), ylim=(len(names) - 4.5, len(names)))
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold", pad=0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main() -> None:
    page = (DOCS / "benchmarks.md").read_text()
    figure = Figure((12.5, 5.5), layout="constrained")
    figure.get_layout_engine().set(hspace=0.12)
    for axes, (title, header) in zip(figure.subplots(3, 2).T.flat, PANELS.items(), strict=True):
        draw(axes, title, rates(page, header))
    figure.savefig(DOCS / "images/speed.png", dpi=110)


if __name__ == "__main__":
    main()
