"""A run's `report.html`: its curves and its sample grids, and no real face."""

from mmface_jax.evaluation import page
from mmface_jax.io import files
from mmface_jax.runs import history
from mmface_jax.runs.run import Run

_CHARTS = {
    "Discriminator": "critic_",
    "Generator": "generator_",
    "Score (lower is better)": "fid",
    "Variety (1 is as real)": "variety",
}


def write_run_report(run: Run) -> None:
    records = history.read(run.metrics)
    ends = {record["resolution"]: record["step"] for record in records}
    best, by_step = (
        history.best_steps(records, run.checkpoints.steps()),
        {record["step"]: record for record in records},
    )
    rows: list[list[object]] = [["Size", "Last step", "Best step", "Score", "Measure"]]
    for size, end in ends.items():
        scored = by_step[best[size]] if size in best else None
        figures = (
            [scored["step"], f"{scored['score']:.1f}", scored["score_name"]] if scored else [""] * 3
        )
        rows.append([f"{size} px", end, *figures])
    parts = [page.table(rows), page.heading("Curves")]
    names = dict.fromkeys(name for record in records for name in record)
    for title, prefix in _CHARTS.items():
        lines = {
            name: (
                [r["step"] for r in records if name in r],
                [r[name] for r in records if name in r],
            )
            for name in names
            if name.startswith(prefix)
        }
        if lines:
            parts.append(page.curves(title, "step", lines, marks=list(ends.values())[:-1]))
    grids = {
        int(path.stem): path for path in run.folder.glob("samples/*.png") if path.stem.isdecimal()
    }
    latest = {by_step[step]["resolution"]: step for step in sorted(grids) if step in by_step}
    for size, step in reversed(latest.items()):
        parts += [
            page.heading(f"{size} px, step {step}"),
            page.png(grids[step].read_bytes(), "Samples"),
        ]
    files.write_text(
        run.folder / "report.html", page.document(run.address.rpartition("/")[2], parts)
    )
