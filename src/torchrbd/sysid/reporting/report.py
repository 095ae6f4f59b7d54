"""One self-contained HTML page about a fit."""

import base64
import io
from html import escape

import numpy as np
from matplotlib.figure import Figure

from torchrbd.sysid.parameters import Floats, column_joints
from torchrbd.sysid.reporting.summary import STATUS_KEY, Grid, Summary

_MOST_SECONDS = 30.0
_MOST_POINTS = 3000
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { margin-top: 2rem } h3 { margin: 1rem 0 0; font-size: 1rem }
img { width: 100% } .verdict { font-size: 1.2rem; font-weight: 600 }
.warning { background: #fff4d6; padding: .5rem .8rem } .table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .15rem .8rem; border-bottom: 1px solid #e1e4ea; text-align: left }
.number { text-align: right }
"""


def report(summary: Summary, log_name: str, warnings: list[str]) -> str:
    title = escape(f"Identification of {summary.prior.name} from {log_name}")
    time = summary.motion.time
    shown = _window(summary)
    caption = "Shaded stretches were held out of the fit. " * bool(summary.held.any())
    if shown.stop - shown.start < len(time):
        caption += f"The plots show the liveliest {_MOST_SECONDS:g} s of the log."
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
        f'<p class="verdict">{escape(summary.verdict())}</p>',
        f"<p>{escape(' '.join(summary.facts()))}</p>",
        *(f'<p class="warning">Warning: {escape(text)}</p>' for text in warnings),
        _table(summary.torque_errors()),
        f"<h2>Measured and predicted torques</h2><p>{caption}</p>",
    ]
    for j, name in enumerate(map(escape, summary.prior.joint_names)):
        image = f"data:image/png;base64,{_plot(summary, j, shown)}"
        parts.append(f'<h3>{name}</h3><img alt="Torques of {name} over time" src="{image}">')
    parts += ["<h2>Parameters</h2>", f"<p>{escape(STATUS_KEY)}</p>", _table(summary.parameters())]
    return "\n".join([*parts, "</body></html>\n"])


def _table(grid: Grid) -> str:
    def row(tag: str, cells: list[str]) -> str:
        styles = [' class="number"' * (k >= grid.text_columns) for k in range(len(cells))]
        pairs = zip(styles, map(escape, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for style, text in pairs)}</tr>"

    rows = [row("th", grid.headings), *(row("td", cells) for cells in grid.rows)]
    return '<div class="table"><table>' + "\n".join(rows) + "</table></div>"


def _window(summary: Summary) -> slice:
    """The stretch of samples with the most motion that a plot has room for."""
    time, travel = summary.motion.time, np.abs(summary.motion.v).sum(1).cumsum()
    ends = np.searchsorted(time, time + _MOST_SECONDS, side="right")
    start = int(np.argmax(travel[ends - 1] - travel))
    return slice(start, int(ends[start]))


def _plot(summary: Summary, joint: int, shown: slice) -> str:
    rows = slice(shown.start, shown.stop, -(-(shown.stop - shown.start) // _MOST_POINTS))
    time = summary.motion.time[rows]
    steps = np.diff(time)
    gaps = np.flatnonzero(steps > 10 * np.median(steps if len(steps) else 0)) + 1

    def broken(x: Floats) -> Floats:
        return np.insert(x, gaps, np.nan)

    figure = Figure(figsize=(10, 2.3), layout="constrained")
    axes = figure.subplots()
    for label, tau, colour, width in (
        ("measured", summary.motion.tau, "#8a93a3", 2.2),
        ("before", summary.before, "#e08a1e", 0.9),
        ("fitted", summary.after, "#0b4fa8", 1.1),
    ):
        axes.plot(broken(time), broken(tau[rows, joint]), color=colour, lw=width, label=label)
    held = summary.held[rows].tolist()
    whole_height = axes.get_xaxis_transform()
    axes.fill_between(time, 0, 1, where=held, color="#edf0f5", transform=whole_height, zorder=0)
    slot = column_joints(summary.prior)[joint]
    axes.set(xlabel="time (s)", ylabel="force (N)" if slot.kind == "prismatic" else "torque (N m)")
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
