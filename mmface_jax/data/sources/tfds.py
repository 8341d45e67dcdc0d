"""A prepared TensorFlow Datasets folder with an image feature, read without TensorFlow."""

import functools
import os
import posixpath
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from mmface_jax.config.names import fold
from mmface_jax.data.sources import celeba, folder
from mmface_jax.data.sources.listing import Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import basename
from mmface_jax.errors import UserError
from mmface_jax.io.archives import read_slice
from mmface_jax.io.tables import Table

Record = Callable[[], bytes]
TfdsObject: TypeAlias = Any  # TFDS publishes no type annotations.


def _tfrecords(path: Path) -> Iterator[Record]:
    """Each record is an 8-byte length, a 4-byte checksum, the data and another checksum."""
    start, size = 0, path.stat().st_size
    while start + 16 <= size:
        (length,) = struct.unpack("<Q", read_slice(path, start, 8))
        if start + length + 16 <= size:
            yield functools.partial(read_slice, path, start + 12, length)
        start += length + 16


def _array_records(path: Path) -> Iterator[Record]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path), "readahead_buffer_size:0")
    for index in range(reader.num_records() if reader.ok() else 0):
        yield functools.partial(lambda index: reader.read([index])[0], index)


def _leaves(
    tfds: ModuleType, features: TfdsObject, prefix: str = ""
) -> Iterator[tuple[str, TfdsObject]]:
    for name, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            yield from _leaves(tfds, feature, f"{prefix}{name}/")
        else:
            yield prefix + name, feature


def _text(stored: TfdsObject, feature: TfdsObject) -> str:
    (value,) = getattr(stored, stored.WhichOneof("kind")).value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if names := getattr(feature, "names", None):
        return names[value] if value >= 0 else ""
    return str(value)


def _open(request: Request, infos: list[str]) -> tuple[ModuleType, TfdsObject]:
    if not request.tree.path.is_dir():
        raise UserError(f"{request.tree.path} holds a TFDS data set. Unpack it first.")
    if len(infos) > 1:
        choices = ", ".join(posixpath.dirname(name) for name in infos)
        raise UserError(
            f"{request.tree.path} holds several TFDS data sets. Give one of: {choices}."
        )
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise UserError('Reading TFDS needs an extra: pip install ".[tfds]"') from None
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds, tfds.builder_from_directory(os.fspath((request.tree.path / infos[0]).parent)).info


def _records(info: TfdsObject) -> Iterator[tuple[str, int, Record]]:
    for split in info.splits.values():
        paths = map(Path, split.filepaths)
        records = [
            record
            for path in paths
            for record in (_array_records if ".array_record" in path.name else _tfrecords)(path)
        ]
        if len(records) != split.num_examples:
            raise UserError(
                f"The {split.name} split has {len(records)} of its {split.num_examples} records. "
                "Copy or build the data set again."
            )
        yield from ((split.name, index, record) for index, record in enumerate(records))


def read(request: Request) -> Listing | None:
    stamps = request.tree.stamps
    infos = [name for name in stamps if basename(name) == "dataset_info.json"]
    if not infos or not any(".tfrecord" in name or ".array_record" in name for name in stamps):
        return None
    tfds, info = _open(request, infos)
    parse = tfds.proto.tf_example_generated_pb2.Example.FromString
    leaves = dict(_leaves(tfds, info.features))
    pictures = [key for key, feature in leaves.items() if isinstance(feature, tfds.features.Image)]
    if not pictures:
        raise UserError(f"The TFDS data set {info.name} has no image feature.")
    picture = "image" if "image" in pictures else pictures[0]
    scalars = [key for key, feature in leaves.items() if feature.shape == ()]
    name_key = next((key for key in scalars if fold(key).endswith("filename")), None)
    labels = [key for key in scalars if key != name_key and not key.startswith("landmarks/")]

    records, rows = {}, []
    for split, index, record in _records(info):
        stored = parse(record()).features.feature
        name = f"{split}/{_text(stored[name_key], None) if name_key else index}"
        records[name if name not in records else f"{name}#{index}"] = record
        cells = [_text(stored[key], leaves[key]) for key in labels]
        rows.append((index + 1, [folder.split_of(split), *cells]))
    header = ["split", *map(basename, labels)]
    listing = Listing(
        f"TFDS {info.name}",
        [(name,) for name in records],
        Table.of(info.name, header, rows),
        lambda name: parse(records[name]()).features.feature[picture].bytes_list.value[0],
        aligned=info.name in ("celeb_a", "celeb_a_hq"),
    )
    return _with_labels(listing, request, info.name)


def _with_labels(listing: Listing, request: Request, name: str) -> Listing:
    if name == "celeb_a_hq":
        if request.labels_named(*celeba.LISTS, celeba.HQ_LIST):
            raise UserError(
                "celeb_a_hq's file numbers may be shuffled against CelebA's and CelebA-HQ's "
                "lists, which would mislabel every face. Train on the CelebAMask-HQ folder, or "
                "give a CSV whose file column holds this data set's own image/filename values."
            )
        if not request.options.labels:
            raise UserError(
                "celeb_a_hq has no labels. Give a table by --config.data.labels (--labels)."
            )
    if found := request.labels_named(*celeba.LISTS):
        return join(listing, celeba.attribute_list(*found), request.findings)
    return folder.with_labels(listing, request) if request.options.labels else listing
