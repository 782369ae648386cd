"""The speed-ups as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import Result


def draw(results: Sequence[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    speedups = {result.work: result.speedup for result in results if result.speedup}
    figure = Figure(figsize=(8, 0.8 + 0.2 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if speedup >= 1 else "#c8553d" for speedup in speedups.values()]
    bars = axes.barh(list(speedups), [x - 1 for x in speedups.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{x:.1f}x" for x in speedups.values()], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.set(xlabel="speed relative to the fastest peer", ylim=(len(speedups), -1))
    axes.set_xlim(min(1, *speedups.values()) / 1.5, 1.5 * max(speedups.values()))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sparsejit"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
