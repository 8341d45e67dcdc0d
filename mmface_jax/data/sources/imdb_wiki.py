"""IMDB-WIKI (Rothe, Timofte and Van Gool, 2015)."""

import datetime
import io
import math

import numpy as np

from mmface_jax.data.sources import folder
from mmface_jax.data.sources.listing import Listing, Request
from mmface_jax.data.sources.matching import join
from mmface_jax.data.tree import basename
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

_HEADER = ("file", "age", "Male", "identity", "x_min", "y_min", "x_max", "y_max")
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
    # Boxes refer to the full photos, not to the cropped release.
    cropped = "_crop" in f"{request.tree.path.resolve().name}/{name}"
    prefix = name.removesuffix(basename(name)) if name in request.tree.stamps else ""
    rows = []
    for index, (path, birth, taken, gender, score, second) in enumerate(zip(*columns, strict=True)):
        age, path = _age(birth, taken), prefix + path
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
        box = [] if cropped else [str(edge) for edge in boxes[index]]
        rows.append((index + 1, [path, str(age), male, str(person), *box]))
    return Table.of(name, _HEADER, rows)


def read(request: Request) -> Listing | None:
    found = [pair for name in ("imdb.mat", "wiki.mat") if (pair := request.labels_named(name))]
    if not found:
        return None
    rejected: set[str] = set()
    table, *others = (_table(name, data, request, rejected) for name, data in found)
    for other in others:
        table.extend(other)
    rejected.difference_update(table.columns["file"])
    names = [name for name in request.tree.images if name not in rejected]
    if not names:
        raise UserError("No image is left once IMDB-WIKI's unclear faces and ages are dropped.")
    return join(folder.unlabelled("IMDB-WIKI", names, request.tree.read), table, request.findings)
