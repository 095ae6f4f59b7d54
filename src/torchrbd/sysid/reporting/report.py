"""One self-contained HTML page about a fit."""

import base64
import io
from collections.abc import Iterator
from html import escape

import numpy as np
from matplotlib.figure import Figure

from torchrbd.sysid.logs.motion import Motion
from torchrbd.sysid.parameters import Floats, column_joints
from torchrbd.sysid.reporting.summary import STATUS_KEY, Grid, Run, Summary

_MOST_SECONDS = 30.0
_MOST_POINTS, _MOST_RUNS = 3000, 4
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


def report(summary: Summary, warnings: list[str]) -> str:
    title = escape(f"Identification of {summary.prior.name}")
    flaw = summary.flaw(strict=False)
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>",
        *(f'<p class="verdict">{escape(text)}</p>' for text in summary.verdicts()),
        *[f'<p class="verdict warning">The fit is poor: {escape(str(flaw))}.</p>'] * bool(flaw),
        f"<p>{escape(' '.join(summary.facts()))}</p>",
        *(f'<p class="warning">Warning: {escape(text)}</p>' for text in warnings),
        _table(summary.torque_errors()),
    ]
    for heading, runs in (("Fitted run", summary.runs), ("Validation run", summary.validation)):
        for number, run in enumerate(runs[:_MOST_RUNS], 1):
            count = f" {number} of {len(runs)}" * (len(runs) > 1)
            parts += [f"<h2>{heading}{count}</h2>", *_plots(summary, run)]
    regroupings = "".join(f"<li>{escape(text)}</li>" for text in summary.regroupings())
    parts += [
        "<h2>Base parameters</h2><p>Torques determine these combinations, and not their terms.</p>",
        _table(summary.base_parameters()),
        "<details><summary>Each is named for its first term</summary>",
        f"<ul>{regroupings}</ul></details>",
        f"<h2>Parameters</h2><p>{escape(STATUS_KEY)}</p>",
        _table(summary.parameters()),
    ]
    return "\n".join([*parts, "</body></html>\n"])


def _plots(summary: Summary, run: Run) -> Iterator[str]:
    shown = _window(run.motion)
    caption = f"{run.motion.label}. Residuals are measured less fitted torques of moving joints."
    caption += " Shaded stretches were held out of the fit." * bool(0 < run.held.mean() < 1)
    if shown.stop - shown.start < len(run.held):
        caption += f" The plots show the liveliest {_MOST_SECONDS:g} s."
    yield f"<p>{escape(caption)}</p>"
    for j, joint in enumerate(column_joints(summary.prior)):
        if np.isfinite(run.motion.tau[shown, j]).any():
            name, unit = escape(joint.name), "N" if joint.kind == "prismatic" else "N m"
            image = f"data:image/png;base64,{_plot(run, j, shown, unit)}"
            yield f'<h3>{name}</h3><img alt="Torques and residuals of {name}" src="{image}">'


def _table(grid: Grid) -> str:
    def row(tag: str, cells: list[str]) -> str:
        styles = [' class="number"' * (k >= grid.text_columns) for k in range(len(cells))]
        pairs = zip(styles, map(escape, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for style, text in pairs)}</tr>"

    rows = [row("th", grid.headings), *(row("td", cells) for cells in grid.rows)]
    return '<div class="table"><table>' + "\n".join(rows) + "</table></div>"


def _window(motion: Motion) -> slice:
    """The stretch of samples with the most motion that a plot has room for."""
    time, travel = motion.time, np.abs(motion.v).sum(1).cumsum()
    ends = np.searchsorted(time, time + _MOST_SECONDS, side="right")
    start = int(np.argmax(travel[ends - 1] - travel))
    return slice(start, int(ends[start]))


def _plot(run: Run, joint: int, shown: slice, unit: str) -> str:
    rows = slice(shown.start, shown.stop, -(-(shown.stop - shown.start) // _MOST_POINTS))
    time, measured = run.motion.time[rows], run.motion.tau[rows, joint]
    steps = np.diff(time)
    gaps = np.flatnonzero(steps > 10 * np.median(steps if len(steps) else 0)) + 1

    def broken(x: Floats) -> Floats:
        return np.insert(x, gaps, np.nan)

    figure = Figure(figsize=(10, 3), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    upper.plot(broken(time), broken(measured), color="#8a93a3", lw=2.2, label="measured")
    # A prediction that is far off must not flatten the measurement.
    upper.margins(y=0.15)
    upper.set(ylim=upper.get_ylim(), ylabel=f"{'force' if unit == 'N' else 'torque'} ({unit})")
    for label, tau, colour in (("before", run.before, "#e08a1e"), ("fitted", run.after, "#0b4fa8")):
        upper.plot(broken(time), broken(tau[rows, joint]), color=colour, lw=1, label=label)
    moves = np.abs(run.motion.v[rows, joint]) >= run.motion.rest_speed[joint]
    residual = np.where(moves, measured - run.after[rows, joint], np.nan)
    lower.axhline(0, color="#8a93a3", lw=0.6)
    lower.plot(broken(time), broken(residual), color="#b3261e", lw=0.8)
    lower.set(xlabel="time (s)", ylabel="residual")
    for axes in (upper, lower):
        held, whole_height = run.held[rows] & ~run.held.all(), axes.get_xaxis_transform()
        axes.fill_between(time, 0, 1, where=held, color="#edf0f5", transform=whole_height, zorder=0)
        axes.margins(x=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=150, metadata={"Software": None})
    return base64.b64encode(picture.getvalue()).decode()
