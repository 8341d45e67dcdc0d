"""The tab that generates faces from a description, and refines a chosen one."""

from typing import Any

import gradio as gr

from mmface_jax import Code, Faces, Model
from mmface_jax.studio.widgets import Shelf, attribute_choices, plain_errors, wishes

_COUNT = 8
_ANY = "Any"
_AT_ONCE: dict[str, Any] = {
    "queue": False,
    "show_progress": "hidden",
    "trigger_mode": "always_last",
}


def describe_tab(page: gr.Blocks, model: Model, shelf: Shelf) -> None:
    model.adjust(model.generate(count=_COUNT).codes[0])  # Compiles now, not at the first click.
    seed, shown, picked = gr.State(0), gr.State(), gr.State()
    with gr.Row():
        with gr.Column(scale=1, min_width=260):
            answers = attribute_choices(model, _ANY)
            age = gr.Radio([_ANY, *model.ages], value=_ANY, label="Age", visible=bool(model.ages))
            more = gr.Button("Other faces", variant="primary")
        with gr.Column(scale=3):
            gallery = gr.Gallery(
                label="Candidates: pick one", columns=4, allow_preview=False, interactive=False,
                buttons=[], elem_id="candidates",
            )  # fmt: skip
            with gr.Row():
                with gr.Column(scale=3):
                    chosen = gr.Image(
                        label="Your face", interactive=False, buttons=["download"], elem_id="chosen"
                    )
                    amount = gr.Slider(0, 1, 0.4, step=0.05, label="How different")
                    vary = gr.Button("Variations of this face")
                with gr.Column(scale=2):
                    sliders = [
                        gr.Slider(0, 1, step=0.05, label=name.replace("_", " "), buttons=[])
                        for name in model.attributes
                    ]
                    years = gr.Slider(
                        10, 68, step=1, label="Years", visible=bool(model.ages), buttons=[]
                    )

    def show(request: gr.Request, faces: Faces) -> tuple[Faces, list[str]]:
        views = enumerate(zip(*faces.values(), strict=True), 1)
        return faces, [shelf.put(request, f"face_{number}", face) for number, face in views]

    def candidates(request: gr.Request, first: int, group: str, *given: str) -> tuple[object, ...]:
        with plain_errors():
            age = None if group == _ANY else group
            return show(request, model.generate(wishes(model, given), age, _COUNT, first))

    def variations(
        request: gr.Request, code: Code, first: int, far: float, old: int, *levels: float
    ) -> tuple[object, ...]:
        attributes = {
            name: level > 0.5 for name, level in zip(model.attributes, levels, strict=True)
        }
        with plain_errors():
            age = old if model.ages else None
            return show(request, model.generate(attributes, age, _COUNT, first, code, far))

    def adjusted(request: gr.Request, code: Code, old: int, *levels: float) -> str:
        attributes = dict(zip(model.attributes, levels, strict=True))
        with plain_errors():
            face = model.adjust(code, attributes, old if model.ages else None)
        return shelf.put(request, "face", [view[0] for view in face.values()])

    def choose(request: gr.Request, faces: Faces, index: int = 0) -> tuple[object, ...]:
        code, details = faces.codes[index], faces.details[index]
        years = model.ages.get(str(details.get("age")), 10)
        levels = [years, *(int(details[name] or 0) for name in model.attributes)]
        return code, adjusted(request, code, *levels), *levels

    def pick(request: gr.Request, event: gr.SelectData, faces: Faces) -> tuple[object, ...]:
        return choose(request, faces, event.index)

    def advance(first: int) -> int:
        return first + _COUNT

    described, face = [seed, age, *answers], [picked, chosen, years, *sliders]
    listing = [shown, gallery]
    page.load(candidates, described, listing, **_AT_ONCE).then(choose, shown, face, **_AT_ONCE)
    gr.on([c.input for c in (age, *answers)], candidates, described, listing, **_AT_ONCE)
    more.click(advance, seed, seed, **_AT_ONCE).then(candidates, described, listing, **_AT_ONCE)
    gallery.select(pick, shown, face, **_AT_ONCE)
    levels = [years, *sliders]
    gr.on([s.input for s in levels], adjusted, [picked, *levels], chosen, **_AT_ONCE)
    vary.click(advance, seed, seed, **_AT_ONCE).then(
        variations, [picked, seed, amount, *levels], listing, **_AT_ONCE
    )
