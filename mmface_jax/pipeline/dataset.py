"""Getting a run its data, and making sure that it is the data the run began with."""

import dataclasses
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mmface_jax.config.data import Options
from mmface_jax.config.names import listed
from mmface_jax.data import prepare, store, summary
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain
from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.inference.loading import load
from mmface_jax.io import buckets, files
from mmface_jax.pipeline import demo_data
from mmface_jax.runs.run import Run

log = logging.getLogger(__name__)


def require_source(config: Mapping[str, Any]) -> None:
    path = config["data"]["path"]
    if path != demo_data.PATH and not (path and buckets.fetched(path).exists()):
        problem = f"There is no data at {path}." if path else "No data was given."
        cure = buckets.PREPARE_FIRST if buckets.is_url(path) else config["data"]["help"]
        raise UserError(f"{problem} {cure}")


def obtain(
    config: Mapping[str, Any],
    workdir: Path,
    accept: Callable[[Dataset], None],
    copy: Path | None,
    like: Domain | None,
) -> Dataset:
    """The prepared data that the config names. A source is prepared inside the run.

    `accept` may refuse the data, and the run's earlier copy is then left as it was. `copy`
    stands in for a source that is gone. Faces get the framing of `like`, if given.
    """
    options = Options(**{key: value for key, value in config["data"].items() if key != "help"})
    own = workdir / "data"
    if options.path == demo_data.PATH:
        options = dataclasses.replace(options, path=str(demo_data.write(workdir / "demo_faces")))
        like = load().file.domain  # Its framing is known, so no detector is fetched.
    folder = buckets.fetched(options.path)
    if buckets.is_url(options.path) and not prepare.is_prepared(folder):
        raise UserError(f"There is no prepared data at {options.path}. {buckets.PREPARE_FIRST}")
    if prepare.is_prepared(folder):
        dataset = _narrowed(Dataset(folder), options, config["resolution"])
        accept(dataset)
        return dataset
    needed = [options.path, *filter(os.path.isabs, [options.labels])]
    if copy and (gone := [path for path in needed if not Path(path).exists()]):
        log.info("%s is gone, so the prepared copy in %s is used.", gone[0], copy)
        if copy != own:
            with _replacing(own) as partial:
                shutil.copytree(copy, partial, dirs_exist_ok=True)
    else:
        require_source(config)
        source = prepare.Source(options)
        if not source.is_prepared_in(own, config["resolution"]):
            with _replacing(own) as partial:
                accept(source.write(partial, config["resolution"], like))
            log.info("%s", summary.describe(dataset := Dataset(own)))
            return dataset
    accept(dataset := Dataset(own))
    return dataset


def directions(data: Dataset, run: Run, config: Mapping[str, Any]) -> dict[str, Any]:
    """How another host can open the same data."""
    is_own = data.folder == run.folder / "data"
    return {
        "path": f"{run.address}/data" if is_own else config["data"]["path"],
        "schema": dataclasses.asdict(data.domain.schema),
        "modalities": data.domain.names,
        "fingerprint": data.fingerprint(),
    }


def follow(given: Mapping[str, Any]) -> Dataset:
    folder = buckets.fetched(given["path"])
    if prepare.is_prepared(folder):
        data = Dataset(folder, Schema.from_json(given["schema"]), given["modalities"])
        if data.fingerprint() == given["fingerprint"]:
            return data
    raise UserError(
        f"Host 0's data is not at {given['path']} here. Every host must see the same, so put it on "
        "a shared disk or in a bucket, or copy prepared data to the same path on each."
    )


def _replacing(own: Path) -> AbstractContextManager[Path]:
    if own.exists() and not store.owns(own):
        raise UserError(f"The run keeps its prepared data in {own}. Move your files out.")
    return files.building(own)


def _narrowed(dataset: Dataset, options: Options, resolution: int) -> Dataset:
    if dataset.resolution < resolution:
        raise UserError(
            f"{dataset.folder} was prepared at {dataset.resolution} px. Prepare it with "
            f"--resolution {resolution}, or set --config.resolution={dataset.resolution}."
        )
    if options.labels:
        raise UserError(f"{dataset.folder} is prepared and has its labels. Leave data.labels out.")
    for key in ("align", "test_fraction"):
        if getattr(options, key) not in (getattr(Options, key), dataset.manifest["source"][key]):
            raise UserError(f"data.{key} cannot change prepared data. Set it in `mmface prepare`.")
    if prepare.has_changed(dataset):
        log.warning(
            "The source of %s has changed since it was prepared. This run uses it as it was; "
            "`mmface prepare --force` brings it up to date.",
            dataset.folder,
        )
    schema = dataset.domain.schema
    wanted = schema.attributes if options.chosen_attributes is None else options.chosen_attributes
    chosen = [schema.fields[schema.column(name)] for name in wanted]
    attributes = [name for name in chosen if name in schema.attributes]
    narrow = Schema(tuple(attributes), schema.groups if options.age else ())
    names = listed(options.modalities)
    if not options.sketch:
        names = names or [m.name for m in dataset.domain.modalities if not m.derived_from]
    return Dataset(dataset.folder, narrow, names)
