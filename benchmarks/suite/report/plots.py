"""Two plots, each as SVG and as PNG."""

import matplotlib
from matplotlib.figure import Figure

from suite.report.text import NAMES, duration, times

_OURS = {"fused": "#d1491f", "torch": "#eea27f", "torch_compiled": "#8c2d10"}
_OTHERS = {
    "pinocchio": "#2a6fb0",
    "mujoco": "#2f9e6e",
    "bard": "#7d55b8",
    "adam": "#b89b1c",
    "frax": "#22a7c4",
    "pytorch": "#d662a8",
    "grid": "#333333",
}
_GREY = "#9aa5b1"


def headline(results, stem):
    """Each algorithm's time at the main batch, in one dtype, for the peers that ran every robot."""
    settings, dtype = results.settings, results.settings.dtypes[0]
    panels = {}
    for algorithm in settings.algorithms:
        means = {peer: results.mean(results.row(peer, algorithm, dtype)) for peer in results.peers}
        panels[algorithm] = sorted((mean, peer) for peer, mean in means.items() if mean)
    columns = min(2, len(panels))
    rows, slots = -(-len(panels) // columns), max(1, *map(len, panels.values()))
    figure = Figure((8, 0.5 + rows * (0.4 + 0.17 * slots)), layout="constrained")
    everything = [mean for bars in panels.values() for mean, _ in bars] or [1]
    for place, (algorithm, bars) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        fused = results.mean(results.row("fused", algorithm, dtype))
        for y, (mean, peer) in enumerate(bars):
            axes.barh(y, mean, 0.72, color=_OURS.get(peer, _GREY))
            ratio = f"  ({times(mean / fused)})" if fused and peer != "fused" else ""
            weight = "bold" if peer == "fused" else "normal"
            axes.text(mean * 1.15, y, duration(mean) + ratio, va="center", size=8.5, weight=weight)
        axes.set(xscale="log", xlim=(min(everything) / 3, max(everything) * 300))
        axes.set(ylim=(slots - 0.5, -0.5), xticks=[])
        axes.set_yticks(range(len(bars)), [results.label(peer) for _, peer in bars], size=8.5)
        axes.set_title(NAMES[algorithm], loc="left", size=10, weight="bold", pad=3)
        axes.minorticks_off()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.suptitle(
        f"Time for a batch of {results.batch:,} in {dtype}, log scale: shorter is faster\n"
        + _conditions(results),
        size=10,
    )
    _save(figure, stem)


def batches(results, stem):
    """Time per call against the batch, for each dtype and algorithm."""
    settings, lines = results.settings, {}
    shape = (len(settings.dtypes), len(settings.algorithms))
    figure = Figure((max(8, 2.2 * shape[1]), 1.3 + 2.7 * shape[0]), layout="constrained")
    grid = figure.subplots(*shape, sharex=True, sharey=True, squeeze=False)
    for dtype, row in zip(settings.dtypes, grid, strict=True):
        for algorithm, axes in zip(settings.algorithms, row, strict=True):
            for peer in results.peers:
                means = {
                    batch: results.mean(results.row(peer, algorithm, dtype, batch))
                    for batch in settings.batches
                }
                if points := [(batch, mean * 1e6) for batch, mean in means.items() if mean]:
                    (lines[peer],) = axes.loglog(*zip(*points, strict=True), **_style(peer))
            axes.set_title(f"{NAMES[algorithm]}, {dtype}", size=10)
            axes.minorticks_off()
            axes.grid(alpha=0.25)
        row[0].set_ylabel("µs per call")
    for axes in grid[-1]:
        axes.set_xlabel("batch")
    shown = [peer for peer in results.peers if peer in lines]
    if shown:
        labels = [results.label(peer) for peer in shown]
        handles = [lines[peer] for peer in shown]
        figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(_conditions(results), size=10)
    _save(figure, stem)


def _style(peer):
    return {
        "color": _OURS.get(peer) or _OTHERS.get(peer.partition("_")[0], _GREY),
        "linestyle": "--" if peer.endswith(("_loop", "_compiled")) else "-",
        "linewidth": 2.2 if peer == "fused" else 1.1,
        "marker": "x" if peer.endswith("_compiled") else ".",
        "markersize": 5,
    }


def _conditions(results):
    robots, threads = list(results.robots), results.settings.threads
    subject = robots[0] if len(robots) == 1 else f"Geometric mean of {len(robots)} robots"
    processor = f"{threads} thread{'s' * (threads > 1)} of {results.machine['cpu']}"
    return f"{subject}; {results.machine['gpu'] or processor}"


def _save(figure, stem):
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "torchrbd"}):
        figure.savefig(stem.with_suffix(".svg"), metadata={"Date": None})
    figure.savefig(stem.with_suffix(".png"), dpi=150)
