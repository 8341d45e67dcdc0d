"""A tab's content, as one Gradio component that is drawn from one state.

The browser sends each event with the state that it last received, and waits for the answer before
it sends the next. So no answer is late, and no connection stays open.
"""

import html
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import gradio as gr
import jinja2

from mmface_jax import UserError

WEB = Path(__file__).with_name("web")
LARGEST_UPLOAD = 100 * 10**6

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(WEB), autoescape=True, undefined=jinja2.StrictUndefined
)

State = TypeVar("State")


class Event(NamedTuple):
    """A control's `data-action`, name and value. An upload's value is its path."""

    action: str
    name: str = ""
    value: str = ""


class View(NamedTuple):
    """What the browser shows, what it sends back, and in how many seconds it asks again."""

    html: str
    saved: object
    refresh: float | None = None


class Tab(Protocol[State]):
    def restore(self, saved: Any) -> State:
        """The state for a view's `saved`, or for None on a new page."""

    def update(self, state: State, event: Event) -> None:
        """Changes the state, or raises `UserError` and leaves it as it was."""

    def draw(self, state: State) -> View: ...


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def panel(tab: Tab[State], storage: str = "", farewell: str = "") -> gr.HTML:
    """Adds the component to the page.

    Args:
        storage: The key under which the browser keeps the state over a reload.
        farewell: The route to which the browser sends the state when the page closes.
    """

    def act(message: dict[str, Any]) -> dict[str, object]:
        state, problem = tab.restore(message["saved"]), ""
        try:
            tab.update(state, Event(**message["event"]))
        except UserError as error:
            problem = html.escape(str(error))
        return {**tab.draw(state)._asdict(), "problem": problem}

    return gr.HTML(
        # Gradio evaluates what `{{ }}` inserts as JavaScript, so only `${ }` is safe for text.
        html_template='<p class="problem" role="alert">${problem}</p>${value}',
        js_on_load=(WEB / "panel.js").read_text("utf-8"), server_functions=[act],
        apply_default_css=False, elem_classes="studio", value="", problem="", storage=storage,
        farewell=farewell, largest=LARGEST_UPLOAD,
    )  # fmt: skip
