"""Finds or prepares the data that a config names."""

import dataclasses
import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from mmface_jax.config.data import Options
from mmface_jax.config.schema import DataConfig, GanConfig
from mmface_jax.data import prepare, store, summary
from mmface_jax.data.domain import Domain
from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.io import buckets, files
from mmface_jax.pipeline import demo_data
from mmface_jax.runs.modelfile import open_model
from mmface_jax.runs.run import Run

log = logging.getLogger(__name__)


def located(
    data: DataConfig, earlier: DataConfig | None, labels_given: bool, is_resumed: bool
) -> DataConfig:
    """Makes the paths absolute, and takes those that were not given from an `earlier` run."""
    path, labels = data.path, data.labels
    if path not in ("", demo_data.PATH) and not buckets.is_url(path):
        path = str(Path(path).expanduser().absolute())
    if Path(labels).expanduser().is_file():
        labels = str(Path(labels).expanduser().absolute())
    if earlier:
        path = path or earlier.path
        labels = labels if labels_given else _inherited_labels(path, earlier, is_resumed)
    return dataclasses.replace(data, path=path, labels=labels)


def _inherited_labels(path: str, earlier: DataConfig, is_resumed: bool) -> str:
    table = Path(earlier.labels)
    if path == earlier.path:
        return earlier.labels
    if prepare.is_prepared(buckets.fetched(path, pixels=False)):
        return ""
    if table.is_relative_to(earlier.path):  # A table inside the data moves with it.
        return str(path / table.relative_to(earlier.path))
    # In a branch with other images, a table outside the data describes only the old ones.
    return earlier.labels if is_resumed or not table.is_absolute() else ""


def require_source(data: DataConfig) -> None:
    path = data.path
    if path != demo_data.PATH and not (path and buckets.fetched(path, pixels=False).exists()):
        problem = f"There is no data at {path}." if path else "No data was given."
        raise UserError(f"{problem} {buckets.PREPARE_FIRST if buckets.is_url(path) else data.help}")


def open_prepared(path: str) -> Dataset | None:
    """Prepared data in a folder or a bucket. From a bucket, only the sizes in use are copied."""
    if not prepare.is_prepared(folder := buckets.fetched(path, pixels=False)):
        return None
    return Dataset(folder, fetch=buckets.reader(path).fetch if buckets.is_url(path) else None)


def obtain(
    config: GanConfig,
    workdir: Path,
    accept: Callable[[Dataset], None] = lambda _: None,
    earlier: Run | None = None,
    like: Domain | None = None,
) -> Dataset:
    """The prepared data that the config names. A source is prepared inside `workdir`.

    Args:
        accept: Raises an error if the data does not fit, before any earlier data is replaced.
        earlier: A run whose prepared copy stands in for the same source, if that is gone.
        like: A model's domain, whose framing the faces are to get.
    """
    options, own = config.data.options, workdir / "data"
    if options.path == demo_data.PATH:
        options = dataclasses.replace(options, path=str(demo_data.write(workdir / "demo_faces")))
        like = open_model(None).domain  # Its framing is known, so no detector is fetched.
    if prepared := open_prepared(options.path):
        accept(data := _selected(prepared, options, config.resolution))
        return data
    if buckets.is_url(options.path):
        raise UserError(f"There is no prepared data at {options.path}. {buckets.PREPARE_FIRST}")
    if copy := _stand_in(config.data, options, earlier):
        accept(Dataset(copy))
        if copy != own:
            with _replacing(own) as partial:
                shutil.copytree(copy, partial, dirs_exist_ok=True)
        return Dataset(own)
    require_source(config.data)
    if (source := prepare.Source(options)).is_prepared_in(own, config.resolution):
        accept(data := Dataset(own))
        return data
    with _replacing(own) as partial:
        accept(source.write(partial, config.resolution, like))
    log.info("%s", summary.describe(data := Dataset(own)))
    return data


def _stand_in(data: DataConfig, options: Options, earlier: Run | None) -> Path | None:
    if not (earlier and prepare.is_prepared(copy := earlier.folder / "data")):
        return None
    before, needed = earlier.config.data, [options.path, *filter(os.path.isabs, [options.labels])]
    gone = [path for path in needed if not Path(path).exists()]
    if not gone or (data.path, data.labels) != (before.path, before.labels):
        return None
    log.info("%s is gone, so the prepared copy in %s is used.", gone[0], copy)
    return copy


def _replacing(own: Path) -> AbstractContextManager[Path]:
    if own.exists() and not store.owns(own):
        raise UserError(f"The run keeps its prepared data in {own}. Move your files out.")
    return files.building(own)


def _selected(data: Dataset, options: Options, resolution: int) -> Dataset:
    if data.resolution < resolution:
        raise UserError(
            f"{data.folder} was prepared at {data.resolution} px. Prepare it with "
            f"--resolution {resolution}, or set --config.resolution={data.resolution}."
        )
    if options.labels:
        raise UserError(f"{data.folder} is prepared and has its labels. Leave data.labels out.")
    for key in ("align", "test_fraction"):
        if getattr(options, key) not in (getattr(Options, key), data.manifest["source"][key]):
            raise UserError(f"data.{key} cannot change prepared data. Set it in `mmface prepare`.")
    if prepare.has_changed(data):
        log.warning(
            "The source of %s has changed since it was prepared. This run uses it as it was; "
            "`mmface prepare --force` brings it up to date.",
            data.folder,
        )
    if prepare.needs_detector(data):
        log.warning(
            "%s was prepared without the face detector, so its faces may not be aligned. "
            "`mmface prepare --force` prepares it again.",
            data.folder,
        )
    return data.select(options)
