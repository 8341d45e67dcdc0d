"""Writes a folder per person, with `labels.csv` and `report.html` beside them."""

import contextlib
import logging
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mmface_jax.config.data import Options
from mmface_jax.errors import UserError
from mmface_jax.evaluation import features, reference
from mmface_jax.faces.align import TEMPLATE
from mmface_jax.faces.recognise import SFACE
from mmface_jax.inference.generator import Attributes
from mmface_jax.inference.model import Model, load
from mmface_jax.io import files, images, tables
from mmface_jax.pipeline.identities import report
from mmface_jax.pipeline.identities.grid import Vary, build_grid
from mmface_jax.pipeline.identities.journal import EMBEDDING, Journal
from mmface_jax.pipeline.identities.search import Person, Search

log = logging.getLogger(__name__)

MAX_IMAGES = 1_000_000
TABLE, PAGE, JOURNAL = "labels.csv", "report.html", ".unfinished"
_SHOWN, _REAL_CHUNK, _AHEAD = 12, 2048, 15


def identities(
    out: str | Path,
    *,
    model: Model | str | Path | None = None,
    people: int = 100,
    vary: Vary = None,
    attributes: Attributes = None,
    data: str | Path | None = None,
    seed: int = 0,
    force: bool = False,
) -> report.Figures:
    """Writes a synthetic data set of distinct people, and returns the figures of its report.

    The arguments are the flags of `mmface identities`. Repeating a call that was cut short
    resumes it.
    """
    out, model = Path(out), model if isinstance(model, Model) else load(model)
    grid = build_grid(model, vary, attributes)
    each = len(grid) * len(model.modalities)
    if not 1 <= people * each <= MAX_IMAGES:
        raise UserError(f"people must be from 1 to {MAX_IMAGES // each}, at {each} images each.")
    if seed < 0:
        raise UserError("seed must not be negative.")
    request = model.file.fingerprint, people, seed, data and Path(data).resolve().as_posix()
    journal = Journal(out / JOURNAL, grid, *request)
    with files.locked(journal.path):
        if journal.path.exists() and not (force or journal.is_begun):
            raise UserError(
                f"{out} holds an unfinished set that was begun with other options. Repeat that "
                "command to finish it, choose another --out, or add --force."
            )
        targets = (out / name for name in (TABLE, PAGE, *map(_folder, range(people))))
        with files.claimed(targets, force or journal.is_begun):
            SFACE.path()  # Missing weights are reported before any work is done.
            judged = model.modalities.index("visible") if "visible" in model.modalities else 0
            real = _real_embeddings(model, data, judged)
            found = _write_people(out, Search(model, grid, judged), journal, real, people, seed)
            figures = _describe(out, model, grid, found, len(real)) if len(found) else {}
            journal.path.unlink()
    if len(found) < people:
        kept = f", who are in {out}" if len(found) else ""
        raise UserError(
            f"The model gave only {len(found)} of {people} people{kept}. Every further candidate "
            "looked like someone else, or changed too much under --vary. Ask for fewer people, "
            "fewer --attributes or closer values, or use a better model."
        )
    if (out / _folder(people)).exists():
        log.warning("%s has more folders, from an earlier set. %s leaves them out.", out, TABLE)
    return figures


def _folder(person: int) -> str:
    return f"{person:04d}"


def _file(person: int, face: int, modality: str) -> str:
    return f"{_folder(person)}/{face:04d}_{modality}.png"


def _real_embeddings(model: Model, data: str | Path | None, modality: int) -> np.ndarray:
    """Every face in `data`, with those that its test split holds out."""
    embeddings = [np.empty((0, EMBEDDING), np.float32)]
    if data:
        with reference.real_faces(model, Options(str(data)), labelled=False) as dataset:
            embed = features.identities(np.array(dataset.domain.template or TEMPLATE))
            embeddings += [
                embed(part.images(model.resolution, slice(start, start + _REAL_CHUNK)))
                for part in (dataset.train[modality], dataset.test[modality])
                for start in range(0, len(part), _REAL_CHUNK)
            ]
    return np.concatenate(embeddings)


def _write_people(
    out: Path, search: Search, journal: Journal, real: np.ndarray, people: int, seed: int
) -> np.ndarray:
    """Adds the people whom the journal lacks, and returns the records of all."""
    if start := len(done := journal.open()):
        log.info("Resuming %s after %d people.", out, start)
    for name in (TABLE, PAGE):  # They describe the pictures that are about to be replaced.
        with files.writing(out / name):
            (out / name).unlink(missing_ok=True)
    known = np.concatenate([real, done["embedding"], np.empty((people - start, EMBEDDING), "f4")])
    found = _find_in_order(search, seed, known, len(real), range(start, people))
    bar = tqdm(found, total=people, initial=start, unit=" people", disable=None, leave=False)
    with contextlib.closing(found):
        for index, person in enumerate(bar, start):
            _save(out, search.model, index, person)
            journal.add(person)
    return journal.read()


def _find_in_order(
    search: Search, seed: int, known: np.ndarray, real: int, indices: range
) -> Generator[Person, None, None]:
    """Yields people until the model has no more, and puts them in `known` after the real faces.

    Several are sought at once. Each search leaves out the `_AHEAD` people before its own, and is
    compared with those afterwards, so the result does not depend on the number of cores.
    """

    def settled(index: int) -> int:
        return real + max(0, index - _AHEAD)

    def find(index: int, count: int) -> Person | None:
        return search.find(np.random.default_rng([seed, index]), known[:count])

    pool = ThreadPoolExecutor(cv2.getNumberOfCPUs())
    drafts: dict[int, Future[Person | None]] = {}
    try:
        for index in indices:
            for later in range(index + len(drafts), min(index + _AHEAD + 1, indices.stop)):
                drafts[later] = pool.submit(find, later, settled(later))
            if not (draft := drafts.pop(index).result()):
                return
            recent = known[settled(index) : real + index]
            if not (person := draft.among(recent) or find(index, real + index)):
                return
            known[real + index] = person.embedding
            yield person
    finally:
        pool.shutdown(cancel_futures=True)


def _save(out: Path, model: Model, index: int, person: Person) -> None:
    codes = model.codes(person.latents, person.labels)
    with files.folders(out / _folder(index)):
        for modality, pictures in model.render(*model.inputs_of(codes)).items():
            for face, (code, picture) in enumerate(zip(codes, pictures, strict=True)):
                code.save(picture, out / _file(index, face, modality))


def _describe(
    out: Path, model: Model, grid: np.ndarray, people: np.ndarray, real_faces: int
) -> report.Figures:
    """Writes the table and the page."""
    rows = (
        {"file": _file(index, face, name), "identity": _folder(index), "modality": name, **named}
        for index, labels in enumerate(people["labels"])
        for face, named in enumerate(map(model.schema.describe, labels))
        for name in model.modalities
    )
    tables.write_csv(out / TABLE, rows)

    def pictures(index: int, modality: str) -> np.ndarray:
        paths = [out / _file(index, face, modality) for face in range(min(len(grid), _SHOWN))]
        with files.reading(paths[0].parent, f"Remove {out / JOURNAL}, and add --force."):
            return np.stack([images.decode(path.read_bytes()) for path in paths])

    shown = [[pictures(i, m) for m in model.modalities] for i in range(min(len(people), _SHOWN))]
    figures = report.summarise(people, len(model.modalities), real_faces)
    files.write_text(out / PAGE, report.as_page(figures, model.schema, grid, shown))
    return figures
