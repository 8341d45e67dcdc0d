"""Starting, resuming, branching and extending a run, up to its first step."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.io import buckets, files
from mmface_jax.methods import METHODS, Gan
from mmface_jax.pipeline import continuity, dataset, demo_data, finetuning
from mmface_jax.pipeline.config import load_config, override, stored_config
from mmface_jax.pipeline.validation import require_effect, validate
from mmface_jax.runs import history
from mmface_jax.runs.info import versions
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run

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


@dataclasses.dataclass(frozen=True)
class Opened:
    """A run that is ready to train, and the model that it started from, if any."""

    run: Run
    settings: dict[str, Any]
    data: Dataset
    start: ModelFile | None


@contextlib.contextmanager
def opened(
    config: ConfigDict | str | Path | None,
    workdir: str | Path | None,
    overrides: Mapping[str, str],
    start_from: str | Path | None,
    extend: int,
) -> Iterator[Opened]:
    """Holds the run that `train`'s arguments ask for."""
    config = None if config is None else _loaded(config)
    model = finetuning.find_start(start_from, config) if start_from else None
    if model:
        config = ConfigDict(_loaded(config or "finetune").to_dict())
        finetuning.adopt(config, model, overrides)
    run, origin, settings = _resolve(config, workdir, overrides, None if model else start_from)
    if extend:
        if not (run.exists or origin):
            raise UserError(f"There is no run in {run} to extend. Check --workdir.")
        settings["extensions"] = (*settings["extensions"], extend)
    if not (METHODS.get(settings["method"], Gan).grows or "start_resolution" in overrides):
        settings["start_resolution"] = settings["resolution"]
    validate(settings)
    require_effect(overrides, settings["method"])
    if METHODS[settings["method"]].translates and not (model or origin or run.exists):
        raise UserError(
            f"The {settings['method']} method translates a trained model's faces. "
            "Give --from an Att2MFace run or export."
        )
    if settings["name"] == "finetune" and not (model or origin or run.exists):
        raise UserError("The finetune config starts from a model. Give --from one, or `bundled`.")
    if not (run.exists or origin):
        dataset.require_source(settings)
    _require_room(run)
    with run.exclusive():
        data, start = _begin(run, origin, model, settings)
        run.publish()
        yield Opened(run, settings, data, start)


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
    run = Run.to_train(workdir or default_workdir(config))
    origin = continuity.find_origin(start_from, run) if start_from else None
    earlier = origin.run if origin else run
    stored = stored_config(earlier.config) if earlier.exists else None
    if config is None and stored is None:
        raise UserError(f"There is no run in {run}. Give --config to start one.")
    chosen = stored if config is None else _loaded(config)
    assert chosen is not None
    chosen = ConfigDict(chosen.to_dict())
    override(chosen, overrides)
    settings = chosen.to_dict()
    data = settings["data"]
    labels_given = "data.labels" in overrides or (config is not None and bool(data["labels"]))
    if data["path"] not in ("", demo_data.PATH) and not buckets.is_url(data["path"]):
        # A resume may well run from another folder.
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
        raise UserError(f"{run} is not empty, and is not a run. Choose another --workdir.")


def _begin(
    run: Run, origin: continuity.Origin | None, model: ModelFile | None, settings: dict[str, Any]
) -> tuple[Dataset, ModelFile | None]:
    """Checks a run that exists against the request, or creates it."""
    start = finetuning.find_model((origin.run if origin else run).folder / finetuning.FOLDER)
    if model and run.exists:
        finetuning.require_same(model, start, run)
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
        return data, start
    if origin:
        continuity.check_branch(origin, settings)
    (marker := run.folder / ".starting").touch()
    copy = continuity.prepared_copy(origin.run, settings) if origin else None
    is_translated = model and METHODS[settings["method"]].translates
    kinds = origin.run.domain if origin else like if is_translated else None
    accept = functools.partial(continuity.check_kinds, kinds, origin or "the model of --from")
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
    return data, start
