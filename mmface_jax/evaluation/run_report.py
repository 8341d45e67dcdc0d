"""A run's `report.html`, with its curves, sample grids and config. It shows no real face."""

from collections.abc import Sequence

from mmface_jax.evaluation import page
from mmface_jax.evaluation.variety import COLLAPSED
from mmface_jax.io import files
from mmface_jax.runs import history
from mmface_jax.runs.history import Record
from mmface_jax.runs.run import Run

CHARTS = {
    "Discriminator": "critic_",
    "Generator": "generator_",
    "Score (lower is better)": "fid",
    "Variety (1 is as real)": "variety",
}
"""Each chart's title, and the prefix of the figures that it shows."""


def curve(records: Sequence[Record], name: str, axis: str) -> tuple[list[float], list[float]]:
    """One figure against "step" or "minutes", wherever it was logged."""
    places = history.minutes(records) if axis == "minutes" else [r["step"] for r in records]
    points = [(x, r[name]) for x, r in zip(places, records, strict=True) if name in r]
    return [x for x, _ in points], [y for _, y in points]


def collapse_warning(records: Sequence[Record]) -> str:
    """A sentence if the latest sample grid showed mode collapse, and otherwise nothing."""
    steps, variety = curve(records, "variety", "step")
    if not variety or variety[-1] >= COLLAPSED:
        return ""
    return (
        f"Warning: variety had collapsed at step {steps[-1]}. Under equal conditions, different "
        f"seeds differ only {variety[-1]:.0%} as much as real faces do."
    )


def write_run_report(run: Run) -> None:
    records = history.read(run.metrics)
    ends = {record["resolution"]: record["step"] for record in records}
    best = history.best_steps(records, run.checkpoints.steps())
    by_step = {record["step"]: record for record in records}
    rows: list[list[object]] = [["Size", "Last step", "Best step", "Score", "Measure"]]
    for size, end in ends.items():
        scored = by_step[best[size]] if size in best else None
        figures = (
            [scored["step"], f"{scored['score']:.1f}", scored["score_name"]] if scored else [""] * 3
        )
        rows.append([f"{size} px", end, *figures])
    parts = [page.paragraph(collapse_warning(records)), page.table(rows), page.heading("Curves")]
    names = dict.fromkeys(name for record in records for name in record)
    for title, prefix in CHARTS.items():
        if lines := {n: curve(records, n, "step") for n in names if n.startswith(prefix)}:
            parts.append(page.curves(title, "step", lines, marks=list(ends.values())[:-1]))
    latest = {by_step[step]["resolution"]: step for step in by_step if run.grid(step).exists()}
    for size, step in reversed(latest.items()):
        grid = page.png(run.grid(step).read_bytes(), "Samples")
        parts += [page.heading(f"{size} px, step {step}"), grid]
    settings = [[key, value] for key, value in run.values.items() if key != "data.help"]
    parts += [page.heading("Config"), page.table([["Key", "Value"], *settings])]
    title = run.address.rpartition("/")[2]
    files.write_text(run.folder / "report.html", page.document(title, parts))
