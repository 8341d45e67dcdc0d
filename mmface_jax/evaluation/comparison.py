"""One page that compares runs, for `mmface compare`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmface_jax.errors import UserError
from mmface_jax.evaluation import page
from mmface_jax.evaluation.run_report import CHARTS, collapse_warning, curve
from mmface_jax.inference.model import load
from mmface_jax.io import files, images
from mmface_jax.runs import history
from mmface_jax.runs.history import Record
from mmface_jax.runs.run import Run

_SEEDS, _SHOWN_SIZE = 12, 96
_NOT_SETTINGS = {"data.help", "method_source"}


def compare(
    runs: Sequence[str | Path], out: str | Path = "compare.html", force: bool = False
) -> dict[str, dict[str, object]]:
    """Writes the page, and returns each config key that differs, with its value in each run.

    A run may be given as RUN@STEP, which chooses the checkpoint whose faces are shown.
    """
    names = [*dict.fromkeys(map(str, [runs] if isinstance(runs, (str, Path)) else runs))]
    if len(names) < 2:
        raise UserError("Give two or more different runs to compare.")
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError("--out must end in .html.")
    opened = {name: Run.parse(name)[0] for name in names}
    configs = {name: run.values for name, run in opened.items()}
    keys = dict.fromkeys(key for config in configs.values() for key in config)
    every = {key: {name: config.get(key) for name, config in configs.items()} for key in keys}
    differing = {
        key: values
        for key, values in every.items()
        if key not in _NOT_SETTINGS and len({*map(repr, values.values())}) > 1
    }
    records = {name: history.read(run.metrics) for name, run in opened.items()}
    with files.claimed([Path(out)], force):
        parts = [*_settings(differing, names), *_faces(opened, records), *_curves(records)]
        files.write_text(Path(out), page.document("Comparison", parts))
    return differing


def _settings(differing: Mapping[str, Mapping[str, object]], names: list[str]) -> Iterator[str]:
    yield page.heading("What differs")
    rows = [
        [key, *("not used" if value is None else value for value in values.values())]
        for key, values in differing.items()
    ]
    yield page.table([["Key", *names], *rows]) if rows else page.paragraph("The configs are equal.")


def _faces(runs: Mapping[str, Run], records: Mapping[str, list[Record]]) -> Iterator[str]:
    yield page.heading(f"Seeds 0 to {_SEEDS - 1}")
    for name, run in tqdm(runs.items(), unit=" runs", disable=None, leave=False):
        if not run.checkpoints.steps():
            yield page.paragraph(f"{name} has no checkpoint yet.")
            continue
        model = load(name)
        where = f"{name}, at step {model.file.step} and {model.resolution} px."
        yield page.paragraph(f"{where} {collapse_warning(records[name])}")
        views: list[np.ndarray] = [*model.generate(count=_SEEDS).values()]
        yield page.picture(images.grid(views, _SEEDS, _SHOWN_SIZE), name)


def _curves(records: Mapping[str, list[Record]]) -> Iterator[str]:
    figures = dict.fromkeys(name for run in records.values() for record in run for name in record)
    for title, prefix in reversed(CHARTS.items()):
        if shown := [name for name in figures if name.startswith(prefix)]:
            yield page.heading(title)
        for name in shown:
            yield "<div>"
            for axis in ("step", "minutes"):
                yield page.curves(name, axis, {k: curve(v, name, axis) for k, v in records.items()})
            yield "</div>"
    yield page.paragraph(
        "Minutes count only training steps, without compiling, scoring or pauses. A score is "
        "against real faces of the size that the run had then, so it jumps when the run grows."
    )
