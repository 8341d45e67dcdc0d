"""The tab that ages and edits a real face."""

from pathlib import Path
from typing import Any

import gradio as gr

import mmface_jax
from mmface_jax import Model, UserError
from mmface_jax.studio.widgets import Shelf, attribute_choices, plain_errors, wishes

_ESTIMATE = "Estimate it"
_PROGRESS = gr.Progress()  # Gradio gives each call its own.


def photos_tab(model: Model, shelf: Shelf) -> None:
    number = gr.State()
    with gr.Row():
        with gr.Column(scale=1, min_width=260):
            upload = gr.File(label="A photo or a sketch", height=150, elem_id="upload")
            modality = gr.Radio(model.modalities, value=model.modalities[0], label="It is a")
            aligned = gr.Checkbox(label="Already cropped")
            age = gr.Dropdown([_ESTIMATE, *model.ages], label="Age now", visible=bool(model.ages))
            with gr.Accordion("Change attributes too", open=not model.ages):
                answers = attribute_choices(model, "Keep")
            go = gr.Button("Show every age" if model.ages else "Edit", variant="primary")
        with gr.Column(scale=3):
            found = gr.Gallery(
                label="Faces: pick one", columns=8, fit_columns=False, allow_preview=False,
                interactive=False, buttons=[], elem_id="found",
            )  # fmt: skip
            note = gr.Textbox(show_label=False, container=False, interactive=False, elem_id="note")
            results = gr.Gallery(
                label="Results", columns=3, interactive=False, elem_id="results",
                buttons=["download", "fullscreen"],
            )  # fmt: skip
            downloads = gr.File(
                label="Full size", file_count="multiple", interactive=False, elem_id="downloads"
            )

    def forget() -> tuple[object, ...]:
        return None, None, "", None, None

    def look(request: gr.Request, path: str) -> tuple[object, ...]:
        with plain_errors(path):
            faces = mmface_jax.find_faces(path)
        shown = [(shelf.put(request, "face", [face]), str(n)) for n, face in enumerate(faces, 1)]
        if not faces:
            return None, 'No face was found. If the picture is only a face, tick "Already cropped".'
        return shown, f"Found {len(faces)} faces. Pick one, or the largest is used." * (
            len(faces) > 1
        )

    def pick(event: gr.SelectData) -> tuple[int, str]:
        return event.index + 1, f"Face {event.index + 1} is chosen."

    def change(
        request: gr.Request,
        progress: gr.Progress = _PROGRESS,
        *inputs: Any,
    ) -> tuple[object, ...]:
        path, face, kind, is_cropped, now, *given = inputs
        with plain_errors(path):
            if not path:
                raise UserError("Drop in a picture first.")
            options = {
                "attributes": wishes(model, given), "modality": kind, "aligned": is_cropped,
                "face": None if is_cropped else face,
                "current_age": None if now == _ESTIMATE else now,
                "progress": progress,
            }  # fmt: skip
            edits = (
                model.age(path, **options).edits
                if model.ages
                else {"edited": model.edit(path, **options)}
            )
        shown, files = [], []
        for name, edit in edits.items():
            stem = f"{Path(path).stem[:50]}_{name}"
            views = [edit.close_up] if kind == model.modalities[0] else edit.values()
            caption = f"{name}: similarity {edit.similarity:.2f}{', poor' * edit.poor}"
            shown.append((shelf.put(request, stem, views), caption))
            files.append(shelf.put(request, stem, [edit.picture]))
        return f"Taken to be {edit.source.age} now." if model.ages else "", shown, files

    everything = [number, found, note, results, downloads]
    upload.upload(forget, None, everything).then(look, upload, [found, note])
    upload.clear(forget, None, everything)
    found.select(pick, None, [number, note], show_progress="hidden")
    inputs = [upload, number, modality, aligned, age, *answers]
    go.click(change, inputs, [note, results, downloads], show_progress_on=results)
