"""IMDB-WIKI (Rothe, Timofte and Van Gool, 2015)."""

import collections
import datetime
import io
import math

import numpy as np

from mmface_jax.data import pixels
from mmface_jax.data.sources import folder
from mmface_jax.data.sources.listing import Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import Tree, basename
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

_BOX = ("x_min", "y_min", "x_max", "y_max")
_HEADER = ("file", "age", "Male", "identity", *_BOX)
_CROP_SCALE = 1.8  # The cropped release adds 40% of the box on each side.
_SAMPLE = 32
_FIELDS = ("full_path", "dob", "photo_taken", "gender", "face_score", "second_face_score")


def _age(birth: float, taken: float) -> int:
    """Whole years on 1 July of the photo's year. `birth` is a MATLAB day number."""
    if not 366 < birth <= datetime.date.max.toordinal():
        return -1
    born = datetime.date.fromordinal(int(birth) - 366)
    return int(taken) - born.year - ((born.month, born.day) > (7, 1))


def _table(name: str, data: bytes, request: Request, rejected: set[str]) -> Table:
    import scipy.io  # Slow to import, and needed only here.

    try:
        record = scipy.io.loadmat(io.BytesIO(data), simplify_cells=True)[basename(name)[:4].lower()]
        columns = [np.atleast_1d(record[field]) for field in _FIELDS]
    except (KeyError, ValueError, OSError, scipy.io.matlab.MatReadError) as error:
        raise UserError(f"{name} is not IMDB-WIKI's label file ({error!r}).") from None
    people = np.atleast_1d(record.get("name", [""] * len(columns[0])))
    boxes = np.vstack(record["face_location"]).reshape(-1, 4)
    rows = []
    for index, (path, birth, taken, gender, score, second) in enumerate(zip(*columns, strict=True)):
        age, path = _age(birth, taken), basename(path)
        faults = {
            "IMDB-WIKI found no clear face in it": not 1 <= score < math.inf,
            "IMDB-WIKI found several faces in it": not math.isnan(second),
            "its dates give no age from 0 to 100": not 0 <= age <= 100,
        }
        if reason := next((reason for reason, found in faults.items() if found), None):
            if path not in rejected:
                request.findings.skip([path], reason)
            rejected.add(path)
            continue
        male = "" if math.isnan(gender) else str(int(gender))
        person = people[index] if isinstance(people[index], str) else ""
        rows.append((index + 1, [path, str(age), male, str(person), *map(str, boxes[index])]))
    return Table.of(name, _HEADER, rows)


def _are_crops(tree: Tree, names: list[str], boxes: dict[str, list[str]]) -> bool:
    """Whether images are from the cropped release, to which the boxes do not apply.

    A full photo contains its box. A crop is either too small for it, or 1.8 times its size.
    """
    votes = []
    for name in names[:: len(names) // _SAMPLE + 1]:
        box = np.array(boxes[basename(name)], float)
        for image in pixels.readable(tree.read, [name]):
            size, expected = np.array(image.shape[1::-1]), _CROP_SCALE * (box[2:] - box[:2])
            votes.append((box[2:] > size + 2).any() or np.allclose(size, expected, 0.02, 3))
    return bool(sum(votes) > len(votes) / 3)


def read(request: Request) -> Listing | None:
    found = [pair for name in ("imdb.mat", "wiki.mat") if (pair := request.labels_named(name))]
    if not found:
        return None
    rejected: set[str] = set()
    table, *others = (_table(name, data, request, rejected) for name, data in found)
    for other in others:
        table.extend(other)
    rejected.difference_update(table.columns["file"])
    tree, listed = request.tree, table.columns["file"]
    names = [name for name in tree.images if basename(name) not in rejected]
    if not names:
        raise UserError("No image is left once IMDB-WIKI's unclear faces and ages are dropped.")

    # The downloads may hold a photo twice, full and cropped. Each lies in ROOT/00/NAME.jpg.
    boxes = {name: [table.columns[edge][row] for edge in _BOX] for row, name in enumerate(listed)}
    roots = collections.defaultdict(list)
    for name in names:
        if basename(name) in boxes:
            roots[tuple(name.split("/")[:-2])].append(name)
    crops = {n for inside in roots.values() if _are_crops(tree, inside, boxes) for n in inside}
    chosen = {basename(name): name for name in sorted(names, key=crops.__contains__)}
    for row, name in enumerate(listed):
        listed[row] = chosen.get(name, name)
        for edge in _BOX if listed[row] in crops else ():
            table.columns[edge][row] = ""
    request.findings.skip(sorted({*names} - {*chosen.values()}), "it is a copy of another")
    listing = folder.unlabelled("IMDB-WIKI", sorted(chosen.values()), tree.read)
    return join(listing, table, request.findings)
