"""The tab that generates faces from a description, and refines a chosen one.

The browser holds its whole state, so it outlives a reload and the server.
"""

import dataclasses
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmface_jax import Code, Model, UserError
from mmface_jax.studio import uploads
from mmface_jax.studio.panel import Event, View, render
from mmface_jax.studio.pictures import face_address, face_file_name

_COUNT, _HISTORY = 8, 100
_AMOUNTS = (0.05, 1)


@dataclasses.dataclass
class Description:
    """The tab's state. Each face is the text of its `Code`.

    Attributes:
        answers: "Yes", "No", a category or a number, by condition. An empty answer means any.
        history: The faces that were picked, moved or varied, oldest first.
    """

    answers: dict[str, str] = dataclasses.field(default_factory=dict)
    seed: int = 0
    amount: float = 0.4
    candidates: list[str] = dataclasses.field(default_factory=list)
    face: str = ""
    history: list[str] = dataclasses.field(default_factory=list)

    def pick(self, face: str) -> None:
        self.face = face
        self.history = [*dict.fromkeys([*self.history, face])][-_HISTORY:]


def wishes(model: Model, answers: dict[str, str]) -> tuple[dict[str, bool | str], str | None]:
    """The attributes and the age group that some answers ask for."""
    given: dict[str, bool | str] = {
        name: answer == "Yes" if name in model.attributes else answer
        for name, answer in answers.items()
        if answer and name != "age"
    }
    return given, answers.get("age") or None


class DescribeTab:
    def __init__(self, model: Model, folder: Path) -> None:
        self._model, self._folder = model, folder
        self._ranges = dict.fromkeys(model.attributes, (0.0, 1.0)) | model.scales
        if years := model.ages.values():
            self._ranges["age"] = min(years), max(years)

    def restore(self, saved: Any) -> Description:
        try:
            state = Description(**saved)
            self._model.adjusted(Code.from_text(state.face))
        except (TypeError, UserError):  # The page is new, or its storage is not this model's.
            self._describe(state := Description(), {}, 0)
        return state

    def update(self, state: Description, event: Event) -> None:
        match event:
            case ("answer", name, answer):
                self._describe(state, state.answers | {name: answer}, state.seed)
            case ("more", _, _):
                self._describe(state, state.answers, state.seed + _COUNT)
            case ("pick", _, face):
                state.pick(self._model.adjusted(Code.from_text(face)).as_text())
            case ("slide", name, text):
                self._slide(state, name, text)
            case ("choose", name, value):
                self._adjust(state, {name: value}, None)
            case ("amount", _, text):
                state.amount = _number(text, "How different", *_AMOUNTS)
            case ("vary", _, _):
                state.seed += _COUNT
                like = Code.from_text(state.face)
                codes = self._model.draw_codes(None, None, _COUNT, state.seed, like, state.amount)
                state.candidates = [code.as_text() for code in codes]
                state.pick(state.face)
            case ("open", _, upload):
                with uploads.claimed(upload, self._folder) as path:
                    state.pick(self._model.adjusted(path).as_text())
                shutil.rmtree(path.parent)

    def draw(self, state: Description) -> View:
        code = Code.from_text(state.face)
        framed = [x for x in state.candidates if (Code.from_text(x).latent == code.latent).all()]
        html = render(
            "describe.html", model=self._model, state=state, framed=framed, amounts=_AMOUNTS,
            levels=self._model.levels(code), ranges=self._ranges, address=face_address,
            file_name=face_file_name,
        )  # fmt: skip
        return View(html, dataclasses.asdict(state))

    def _describe(self, state: Description, answers: dict[str, str], seed: int) -> None:
        codes = self._model.draw_codes(*wishes(self._model, answers), _COUNT, seed)
        faces = [code.as_text() for code in codes]
        state.answers, state.seed, state.candidates, state.face = answers, seed, faces, faces[0]

    def _slide(self, state: Description, name: str, text: str) -> None:
        label = "Years" if name == "age" else name.replace("_", " ")
        level = _number(text, label, *self._ranges[name])
        self._adjust(state, *(({}, level) if name == "age" else ({name: level}, None)))

    def _adjust(
        self, state: Description, attributes: Mapping[str, float | str], age: float | None
    ) -> None:
        moved = self._model.adjusted(Code.from_text(state.face), attributes, age).as_text()
        # A pick keeps its place in the history while its sliders move.
        state.history = [moved if face == state.face else face for face in state.history]
        state.pick(moved)


def _number(text: str, label: str, least: float, most: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise UserError(f"{label} must be a number from {least:g} to {most:g}.")
    return number
