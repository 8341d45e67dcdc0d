"""The page's frame."""

from pathlib import Path
from typing import cast

import gradio as gr

from mmface_jax import Model
from mmface_jax.studio.describe import describe_tab
from mmface_jax.studio.photos import photos_tab
from mmface_jax.studio.widgets import Shelf

STYLE = """
.gradio-container { max-width: 1200px !important; margin: auto; }
#candidates .thumbnail-item, #results .thumbnail-item { aspect-ratio: auto; }
.grid-wrap { min-height: 0 !important; max-height: none !important; padding-top: 32px !important; }
#chosen .image-frame, #chosen img { width: 100%; object-fit: contain; }
"""


def build(model: Model, folder: Path) -> gr.Blocks:
    """`folder` is where the page may keep pictures."""
    shelf = Shelf(folder)
    with gr.Blocks(title="mmface studio", analytics_enabled=False) as page:
        gr.Markdown(
            "# mmface studio\n"
            "A generated face is an illustration, never evidence of who someone is."
        )
        with gr.Tab("Describe"):
            describe_tab(page, model, shelf)
        with gr.Tab("Age and edit"):
            photos_tab(model, shelf)
        page.unload(shelf.clear)
    return cast(gr.Blocks, page)
