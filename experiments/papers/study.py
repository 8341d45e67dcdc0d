"""The runs behind the papers' tables and figures: trained on one budget, measured, and kept."""

import dataclasses
import logging
import shutil
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import mmface_jax
from experiments.benchmarks.bare_step import step_seconds
from mmface_jax import Model, UserError
from mmface_jax.config.parse import differences, flat
from mmface_jax.data.prepare import is_prepared
from mmface_jax.data.store import Dataset
from mmface_jax.io import files
from mmface_jax.methods.registry import METHODS, parse_config
from mmface_jax.pipeline import dataset, finetuning
from mmface_jax.pipeline.request import Request
from mmface_jax.runs import history, schedule
from mmface_jax.runs.run import Run

log = logging.getLogger("mmface_jax")

# By row: its title, its config, and the row whose settings it shares, with what it changes.
ROWS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "cogan": ("CoGAN", "cogan", "cogan", {}),
    "regcgan": ("RegCGAN", "regcgan", "regcgan", {}),
    "stargan": ("StarGANv2*", "stargan", "stargan", {}),
    "att2mface": ("Att2MFace", "base", "att2mface", {}),
    "custom": ("Our custom recipe", "custom", "custom", {}),
    "age_cgan": ("Age-cGAN", "imdb_wiki", "age_cgan", {}),
    **{
        kind: (kind.title(), "base", "att2mface", {"generator_norm": kind, "critic_norm": kind})
        for kind in ("batch", "instance")
    },
}
_SOURCE = "att2mface"


@dataclasses.dataclass
class Study:
    """Everything is kept in `out`, so a second call does only what the first left undone.

    Attributes:
        source: The `data.*` keys.
        minutes: What each run's steps may take, unless `steps` is given.
        settings: By row, changes to its config.
    """

    source: dict[str, str]
    out: Path
    resolution: int
    minutes: float | None
    steps: int | None
    seeds: list[int]
    samples: int
    settings: dict[str, dict[str, Any]]

    def __post_init__(self) -> None:
        methods = sorted({row[2] for row in ROWS.values()})
        rows = self.settings.items() if isinstance(self.settings, dict) else [("", None)]
        for row, changes in rows:
            if row not in methods or not isinstance(changes, dict):
                raise UserError(
                    'Settings look like {"cogan": {"width": 0.5}}, for any of: '
                    f"{', '.join(methods)}."
                )
            if taken := changes.keys() & {"steps", "seed", "resolution", "data.path"}:
                raise UserError(f"{min(taken)} is the same for every row, and is given by a flag.")
        terms = {key: getattr(self, key) for key in ("resolution", "minutes", "steps")}
        terms = flat({**terms, "data": self.source})
        if (path := self.out / "study.json").exists():
            changed = differences(files.read_json(path), terms)
            if changed and any(self.out.glob("runs/*/run.json")):
                raise UserError(f"{'; '.join(changed.values())}. Give another --out.")
            if changed:  # Nothing was trained, so this corrects a mistake.
                shutil.rmtree(self.out / "data", ignore_errors=True)
                for steps in self.out.glob("steps_*.json"):
                    steps.unlink()
        elif self.out.exists() and any(self.out.iterdir()):
            raise UserError(f"{self.out} is not empty, and holds no study. Give another --out.")
        self.out.mkdir(parents=True, exist_ok=True)
        files.write_json(path, terms)

    def config(self, row: str) -> ConfigDict:
        _, name, shared, changes = ROWS[row]
        config = mmface_jax.load_config(name)
        config.data.age, config.resolution = row == "age_cgan", self.resolution
        if not METHODS[config.method].grows or config.start_resolution > self.resolution:
            config.start_resolution = self.resolution
        config.steps = config.steps or 100  # The budget replaces it.
        config.score.metric = "none"  # Every row is judged at its last step.
        if row != "age_cgan":
            config.encoder_pairs = 0
        flags = {k: str(v) for k, v in (self.settings.get(shared, {}) | changes).items()}
        values = Request.read(config, flags).apply_flags(flat(config.to_dict()))
        config.update_from_flattened_dict({key: values[key] for key in flags})
        config.data.path = str(self._prepared().absolute())
        return config

    def data(self, row: str) -> Dataset:
        return dataset.obtain(parse_config(self.config(row).to_dict()), self.out)

    def run(self, row: str, seed: int) -> Run:
        """Finished, however much of it was left."""
        config, run = self.config(row), Run(self.out / "runs" / f"{row}_{seed}")
        start = self.run(_SOURCE, seed).folder if METHODS[config.method].translates else None
        config.seed, config.steps = seed, self.steps or self._affordable(row, config, start)
        asked, done = (self.out / "runs" / f"{row}_{seed}.{x}" for x in ("json", "done"))
        if run.exists and (
            changes := differences(flat(files.read_json(asked)), flat(config.to_dict()))
        ):
            raise UserError(f"For {run}, {'; '.join(changes.values())}. Give another --out.")
        if not (run.exists and done.exists()):
            done.parent.mkdir(exist_ok=True)
            done.unlink(missing_ok=True)
            files.write_json(asked, config.to_dict())
            state = mmface_jax.train(config, run.folder, start_from=start)
            if int(state.step) < config.steps:
                raise UserError(f"{run} has reached max_minutes. Repeat the command to carry on.")
            done.touch()
        return run

    def model(self, row: str) -> Model:
        """The first seed's, which the figures show."""
        return mmface_jax.load(self.run(row, self.seeds[0]).folder)

    def kept(self, row: str, name: str, measure: Any) -> list[Any]:
        """`measure(folder)` of each seed's run."""
        results = []
        for seed in self.seeds:
            run = self.run(row, seed)
            if not (path := run.folder / f"{name}_{self.samples}.json").exists():
                files.write_json(path, measure(run.folder))
            results.append(files.read_json(path))
        return results

    def measured(self, row: str, metric: str) -> list[Any]:
        def measure(folder: Path) -> Any:
            return mmface_jax.evaluate(folder, metrics=metric, samples=self.samples).get(metric, {})

        return self.kept(row, metric, measure)

    def spent(self, row: str) -> tuple[int, list[float]]:
        """The steps, and each seed's minutes in them."""
        minutes = []
        for seed in self.seeds:
            records = history.read(self.run(row, seed).metrics)
            minutes.append(history.minutes(records)[-1])
        return records[-1]["step"], minutes

    def _prepared(self) -> Path:
        if is_prepared(path := Path(self.source["path"])):
            return path
        if not is_prepared(self.out / "data"):
            config = mmface_jax.load_config("base")
            config.data.update(self.source)
            config.resolution = max(self.resolution, 128)  # What recognisers see of real faces.
            dataset.obtain(parse_config(config.to_dict()), self.out)
        return self.out / "data"

    def _affordable(self, row: str, config: ConfigDict, start: Path | None) -> int:
        """The steps that fit the budget here. An ablation gets those of the row that it varies."""
        if (shared := ROWS[row][2]) != row:
            return self._affordable(shared, self.config(shared), None)
        if not (path := self.out / f"steps_{row}.json").exists():
            log.info("Timing %s's step.", ROWS[row][0])
            request, domain = Request.read(config, {}), self.data(row).domain
            values = request.values
            if start:
                values = finetuning.adopt(values, mmface_jax.load(start).file, request)
            timed = parse_config(values)
            seconds = sum(
                (s.end - s.start) / timed.steps * step_seconds(timed, domain, s.resolution, 2)
                for s in schedule.stages(timed)
            )
            files.write_json(path, round(60 * self.minutes / seconds))
        return files.read_json(path)
