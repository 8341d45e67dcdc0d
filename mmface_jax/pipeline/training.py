"""Starting, resuming, branching and extending a run."""

import functools
import logging
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmface_jax import files, runtime
from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.errors import Diverged, UserError
from mmface_jax.evaluation.run_report import write_run_report
from mmface_jax.methods import METHODS, Gan
from mmface_jax.modelfile import ModelFile
from mmface_jax.pipeline import continuity, dataset, demo_data, finetuning, hooks
from mmface_jax.pipeline.config import load_config, override, stored_config
from mmface_jax.pipeline.encoding import train_encoder
from mmface_jax.pipeline.validation import validate
from mmface_jax.synthesis.facts import versions
from mmface_jax.training import history
from mmface_jax.training.devices import compute_dtype
from mmface_jax.training.loop import Job, Trainer
from mmface_jax.training.run import Run
from mmface_jax.training.state import TrainState
from mmface_jax.training.stopping import stop_requests

log = logging.getLogger(__name__)

# What a start that was killed before it became a run can leave behind.
_LEFTOVERS = {
    "data",
    "demo_faces",
    "config.json",
    "labels.npz",
    "checkpoints",
    "metrics.jsonl",
    finetuning.FOLDER,
}


def train(
    config: ConfigDict | str | Path | None = None,
    workdir: str | Path | None = None,
    *,
    overrides: Mapping[str, str] | None = None,
    start_from: str | Path | None = None,
    extend: int = 0,
) -> TrainState:
    """Trains in `workdir`, carrying on from its latest checkpoint if it has one.

    Args:
        config: A config, or its name or path. A run that exists already needs none.
        workdir: By default, runs/CONFIG_NAME.
        overrides: Text values by dotted key, as `--config.KEY=VALUE` gives them.
        start_from: RUN or RUN@STEP: the saved state from which a new run starts. Or an exported
            model, or "bundled", to fine-tune.
        extend: Steps to add to the last stage.

    Returns:
        The state at the end, or at `max_minutes`.
    """
    started = time.monotonic()
    runtime.configure()
    model = finetuning.find_model(start_from) if start_from else None
    if start_from and not (model or Run.parse(start_from)[0].exists):
        raise UserError(f"{start_from} is not a run, an exported model or `bundled`. Check --from.")
    if model:
        config = ConfigDict(_loaded(config or "finetune").to_dict())
        finetuning.adopt(config, model, overrides or {})
    run, origin, settings = _resolve(
        config, workdir, overrides or {}, None if model else start_from
    )
    if extend:
        if not (run.exists or origin):
            raise UserError(f"There is no run in {run.folder} to extend. Check --workdir.")
        settings["extensions"] = (*settings["extensions"], extend)
    validate(settings)
    if not (run.exists or origin):
        dataset.require_source(settings)
    _require_room(run)
    with run.exclusive():
        data = _begin(run, origin, model, settings)
        with stop_requests(settings["max_minutes"], started) as should_stop:
            return _train(run, settings, data, should_stop)


def default_workdir(config: ConfigDict | str | Path) -> Path:
    return Path("runs", _loaded(config).name)


def _loaded(config: ConfigDict | str | Path) -> ConfigDict:
    return config if isinstance(config, ConfigDict) else load_config(config)


def _resolve(
    config: ConfigDict | str | Path | None,
    workdir: str | Path | None,
    overrides: Mapping[str, str],
    start_from: str | Path | None,
) -> tuple[Run, continuity.Origin | None, dict[str, Any]]:
    """The run, the state that it is to branch from if any, and its config."""
    if workdir is None and (config is None or start_from):
        raise UserError("Give --config to start a run, and --workdir to resume or to branch one.")
    run = Run(Path(workdir or default_workdir(config)))
    origin = continuity.find_origin(start_from, run) if start_from else None
    earlier = origin.run if origin else run
    stored = stored_config(earlier.config) if earlier.exists else None
    if config is None and stored is None:
        raise UserError(f"There is no run in {run.folder}. Give --config to start one.")
    chosen = stored if config is None else _loaded(config)
    assert chosen is not None
    chosen = ConfigDict(chosen.to_dict())
    override(chosen, overrides)
    settings = chosen.to_dict()
    data = settings["data"]
    labels_given = "data.labels" in overrides or (config is not None and bool(data["labels"]))
    if data["path"] not in ("", demo_data.PATH):  # A resume may well run from another folder.
        data["path"] = str(Path(data["path"]).expanduser().absolute())
    if Path(data["labels"]).expanduser().is_file():
        data["labels"] = str(Path(data["labels"]).expanduser().absolute())
    if stored:
        continuity.inherit(settings, stored.to_dict(), labels_given, branching=bool(origin))
    return run, origin, settings


def _require_room(run: Run) -> None:
    if run.exists or not run.folder.exists():
        return
    names = {path.name for path in run.folder.iterdir()}
    visible = {name for name in names if not name.startswith(".")}
    if visible - (_LEFTOVERS if ".starting" in names else set()):
        raise UserError(f"{run.folder} is not empty, and is not a run. Choose another --workdir.")


def _begin(
    run: Run, origin: continuity.Origin | None, model: ModelFile | None, settings: dict[str, Any]
) -> Dataset:
    """Checks a run that exists against the request, or creates it."""
    start = finetuning.find_model((origin.run if origin else run).folder / finetuning.FOLDER)
    if model and run.exists:
        finetuning.require_same(model, start, run.folder)
    start = model or start
    like = start.domain if start else None
    if run.exists and not origin:
        continuity.check_resume(run, settings)
        if settings["extensions"] != tuple(run.config["extensions"]) and run.checkpoints.steps():
            run.checkpoints.restore(run.saved_step(None))  # Or the steps would be added twice.
        accept = functools.partial(continuity.check_data, run)
        copy = continuity.prepared_copy(run, settings)
        data = dataset.obtain(settings, run.folder, accept, copy, like)
        run.save_config(settings)
        return data
    if origin:
        continuity.check_branch(origin, settings)
    (marker := run.folder / ".starting").touch()
    copy = continuity.prepared_copy(origin.run, settings) if origin else None
    accept = functools.partial(continuity.check_origin_data, origin)
    data = dataset.obtain(settings, run.folder, accept, copy, like)
    manifest = {
        "domain": data.domain,
        "data": data.fingerprint(),
        "origin": origin and str(origin),
        "versions": versions(),
    }
    if origin:
        with files.building(run.checkpoints.path(origin.step)) as partial:
            shutil.copytree(origin.run.checkpoints.path(origin.step), partial, dirs_exist_ok=True)
        records = history.read(origin.run.metrics)
        history.write(run.metrics, [record for record in records if record["step"] <= origin.step])
    if start:
        start.write(run.folder / finetuning.FOLDER, force=True)
    run.create(settings, data.pool, manifest)
    marker.unlink()
    return data


def _train(
    run: Run, settings: dict[str, Any], data: Dataset, should_stop: Callable[[], bool]
) -> TrainState:
    for part in data.train:
        if len(part) < settings["batch_size"]:
            log.warning(
                "There are only %d %s images, fewer than a batch of %d, so batches repeat them.",
                len(part), part.modality.name, settings["batch_size"],
            )  # fmt: skip
    dtype = compute_dtype(settings["precision"])

    def method(size: int) -> Gan:
        return METHODS[settings["method"]](settings, data.domain, size, dtype)

    start = method(settings["resolution"]).pretrained()
    if model := finetuning.find_model(run.folder / finetuning.FOLDER):
        start |= finetuning.starting_weights(model, method(settings["start_resolution"]))
    job = Job(
        settings,
        method,
        batch=Sampler(data, *(settings[key] for key in ("batch_size", "seed", "flip", "balance"))),
        start=start,
        hooks=[
            hooks.sample_grids(run, data, settings["sample_every"]),
            hooks.reporting(run, settings["sample_every"]),
            *hooks.scoring(run, data, settings["score"]),
        ],
    )
    trainer = Trainer(job, run, should_stop)
    total = trainer.stages[-1].end
    if trainer.step < total:
        log.info("Training %s from step %d to %d.", run.folder, trainer.step, total)
    try:
        state = trainer.train()
    except Diverged as error:
        write_run_report(run)
        saved = run.checkpoints.steps()
        cure = "Start again in another --workdir with a lower --config.learning_rate."
        if saved:
            cure = (
                f"The last good checkpoint is step {saved[-1]}. To carry on from it: mmface train "
                f"--from {run.folder}@{saved[-1]} --workdir=NEW "
                f"--config.learning_rate={settings['learning_rate'] / 2:g}"
            )
        raise Diverged(f"Training stopped because {error}. {cure}") from None
    write_run_report(run)
    if trainer.step < total or should_stop() or not train_encoder(run, data, settings, should_stop):
        log.info("Saved step %d. To resume: mmface train --workdir=%s", trainer.step, run.folder)
    else:
        log.info(
            "%s is finished at step %d; --extend adds steps. Sample grids are in %s. "
            "For more faces: mmface generate --model %s",
            run.folder, total, run.folder / "samples", run.folder,
        )  # fmt: skip
    return state
