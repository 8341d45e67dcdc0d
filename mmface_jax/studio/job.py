"""One run of aging, editing or translating a real face, which can be cancelled."""

import dataclasses
import logging
import shutil
import tempfile
import threading
from concurrent.futures import CancelledError
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmface_jax import Model, UserError, save_png
from mmface_jax.studio.describe import wishes
from mmface_jax.studio.uploads import plain

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Choices:
    """What is asked of a picture. `task` is "age", "edit" or "translate"."""

    task: str
    modality: str
    face: int | None
    aligned: bool
    age_now: str = ""
    answers: dict[str, str] = dataclasses.field(default_factory=dict)


class Result(NamedTuple):
    """`after` is a close-up to show, and `download` is the file to keep."""

    name: str
    remark: str
    after: Path
    download: Path


class Job:
    """Its files lie beside the picture, and go when it is cancelled."""

    def __init__(self, model: Model, picture: Path, choices: Choices) -> None:
        self._model, self._picture, self.choices = model, picture, choices
        self._folder = Path(tempfile.mkdtemp(dir=picture.parent))
        self._cancelled = threading.Event()
        self.before = self._folder / "before.png"
        self.results: list[Result] = []
        self.share, self.status, self.problem, self.running = 0.0, "Waiting", "", True

    def run(self) -> None:
        try:
            self._progress(0, "Loading the networks, which are downloaded on first use")
            self.results = self._make()
        except UserError as error:
            self.problem = plain(error, self._picture)
        except Exception:
            if not self._cancelled.is_set():  # Cancelling removes the files that it works on.
                log.exception("The studio could not change a picture.")
            self.problem = "That failed unexpectedly. The studio's terminal has the details."
        self.running = False
        if self._cancelled.is_set():
            self.cancel()  # A file may have been written while the folder was being removed.

    def cancel(self) -> None:
        self._cancelled.set()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _progress(self, share: float, status: str) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self.share, self.status = share, status

    def _make(self) -> list[Result]:
        model = self._model
        task, modality, face, aligned, age_now, answers = dataclasses.astuple(self.choices)
        options = {
            "modality": modality, "face": None if aligned else face, "aligned": aligned,
            "current_age": age_now or None, "progress": self._progress,
        }  # fmt: skip
        if task == "age":
            edits = model.age(self._picture, **options).edits
        else:
            asked = wishes(model, answers if task == "edit" else {})
            edits = {"edited": model.edit(self._picture, *asked, **options)}
        self._progress(1, "Saving")
        results = []
        for name, edit in edits.items():
            if task != "translate":
                remark = f"similarity {edit.similarity:.2f}{', poor' * edit.poor}"
                results.append(self._save(name, remark, edit.close_up, edit.picture))
            if task == "translate" or (task == "edit" and modality != model.modalities[0]):
                others = (other for other in edit if other != modality)
                results += [self._save(x, "generated", edit[x], edit[x]) for x in others]
        save_png(edit.source.close_up, self.before, synthetic=False)
        self.status = f"Taken to be {edit.source.age} now." if model.ages else ""
        return results

    def _save(self, name: str, remark: str, close_up: np.ndarray, whole: np.ndarray) -> Result:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        download = folder / f"{self._picture.stem[:50]}_{name}.png"
        save_png(close_up, after := folder / "close-up.png")
        save_png(whole, download)
        return Result(name, remark, after, download)
