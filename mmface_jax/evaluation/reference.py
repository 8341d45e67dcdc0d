"""The real faces that a model is measured against."""

import contextlib
import dataclasses
import hashlib
import io
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmface_jax.config.cache import cache_folder
from mmface_jax.config.data import Options
from mmface_jax.data import prepare, summary
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain
from mmface_jax.data.store import Dataset, Part
from mmface_jax.errors import UserError
from mmface_jax.evaluation.features import Extract, Network
from mmface_jax.inference.model import Model
from mmface_jax.io import buckets, files

log = logging.getLogger(__name__)


@contextlib.contextmanager
def real_faces(model: Model, source: Options, labelled: bool) -> Iterator[Dataset]:
    """Data at the model's size and framing."""
    domain = model.file.domain
    schema = domain.schema if labelled else None
    options = dataclasses.replace(
        source,
        attributes=schema.option if schema else "",
        sketch=any(modality.derived_from for modality in domain.modalities),
    )
    with prepared(options, model.resolution, domain) as data:
        yield _narrowed(model, data, schema)


@contextlib.contextmanager
def prepared(source: Options, resolution: int, like: Domain | None = None) -> Iterator[Dataset]:
    """Prepared data as it is, or a source that is prepared in a temporary folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = buckets.fetched(source.path)
        if not prepare.is_prepared(folder):
            folder = Path(scratch)
            report = summary.read(prepare.Source(source).write(folder, resolution, like))
            for reason, found in report["skipped"].items():
                log.warning(
                    "Skipped %d, each because %s: %s",
                    found["count"],
                    reason,
                    ", ".join(found["first"]),
                )
        if (data := Dataset(folder)).resolution < resolution:
            raise UserError(
                f"The data was prepared at {data.resolution} px, and the generated faces have "
                f"{resolution} px. Give the source, or prepare it at that size."
            )
        yield data


def _narrowed(model: Model, data: Dataset, schema: Schema | None) -> Dataset:
    wanted = {(m.name, m.channels) for m in model.file.domain.modalities}
    if missing := wanted - {(m.name, m.channels) for m in data.domain.modalities}:
        name, channels = min(missing)
        raise UserError(
            f"The model makes {'grey' if channels == 1 else 'colour'} '{name}' images, and the "
            f"data has none. Its modalities are: {', '.join(data.domain.names)}. See --modalities."
        )
    return Dataset(data.folder, schema, model.modalities)


def some(part: Part, count: int) -> np.ndarray:
    """The indices of up to `count` of a part's images. It is always the same random choice."""
    return np.random.default_rng(0).permutation(len(part))[:count]


def strangers(test: Part, training: Sequence[Part]) -> Part:
    """The test images of people who are not in training, as some are in a source's own split."""
    kept = ~np.isin(test.subjects, np.concatenate([part.subjects for part in training]))
    return dataclasses.replace(
        test, rows=test.rows[kept], labels=test.labels[kept], subjects=test.subjects[kept]
    )


def cached_features(images: np.ndarray, network: Network, extract: Extract) -> np.ndarray:
    """Real images' features, which are kept on disk under a digest of what they depend on."""
    digest = hashlib.sha256(images.tobytes())
    digest.update(network.digest + ascii(images.shape).encode())
    path = cache_folder("features") / f"{digest.hexdigest()[:24]}.npy"
    if not path.exists():
        np.save(stored := io.BytesIO(), extract(images))
        files.write_bytes(path, stored.getvalue())
    with files.reading(path, "Remove it, and it will be computed again."):
        return np.asarray(np.load(path))
