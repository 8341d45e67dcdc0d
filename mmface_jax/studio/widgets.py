"""What both tabs are made of."""

import contextlib
import hashlib
import html
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import gradio as gr
import numpy as np

import mmface_jax
from mmface_jax import Model, UserError


class Shelf:
    """Each visitor's pictures, under names that no one else can guess."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, request: gr.Request, name: str, pictures: Iterable[np.ndarray]) -> str:
        """Saves pictures of one size side by side."""
        path = self._own(request) / secrets.token_hex(16) / f"{name}.png"
        path.parent.mkdir(parents=True)
        views = [np.broadcast_to(view, (*view.shape[:2], 3)) for view in pictures]
        mmface_jax.save_png(np.concatenate(views, axis=1), path)
        return str(path)

    def clear(self, request: gr.Request) -> None:
        shutil.rmtree(self._own(request), ignore_errors=True)

    def _own(self, request: gr.Request) -> Path:
        return self._folder / hashlib.sha256(str(request.session_hash).encode()).hexdigest()


def attribute_choices(model: Model, neither: str) -> list[gr.Radio]:
    return [
        gr.Radio([neither, "Yes", "No"], value=neither, label=name.replace("_", " "), min_width=220)
        for name in model.attributes
    ]


def wishes(model: Model, answers: Sequence[str]) -> dict[str, bool]:
    pairs = zip(model.attributes, answers, strict=True)
    return {name: answer == "Yes" for name, answer in pairs if answer in ("Yes", "No")}


@contextlib.contextmanager
def plain_errors(upload: str | None = None) -> Iterator[None]:
    """Shows a user's mistake as text, naming an upload as its owner knows it."""
    try:
        yield
    except UserError as error:
        text = str(error).replace(upload, Path(upload).name) if upload else str(error)
        text = text.replace("add --aligned", 'tick "Already cropped"')
        raise gr.Error(
            html.escape(text), title="That did not work", print_exception=False
        ) from None
