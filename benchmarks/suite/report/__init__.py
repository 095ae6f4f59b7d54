"""The report and the plots of a run, from its JSON alone."""

from suite.report import plots, speedups, tables


def write_report(results, out):
    sections = {
        "Method": tables.method,
        "Speed-ups": speedups.summary,
        f"Time per call at a batch of {results.batch:,}": tables.per_algorithm,
        "One unbatched call": tables.unbatched,
        "Accuracy": tables.accuracy,
        "Forward and backward": tables.backward,
        "First call": tables.first_call,
        "Peak memory": tables.memory,
        "Scaling": tables.scaling,
        "Floors": tables.floors,
        "Operations against joints": tables.growth,
        "Cases left out": tables.omissions,
    }
    text = "\n\n".join(f"## {title}\n\n{section(results)}" for title, section in sections.items())
    (out / "report.md").write_text(text + "\n", encoding="utf-8")
    plots.headline(results, out / "headline")
    plots.batches(results, out / "batches")
