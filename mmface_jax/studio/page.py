"""The page's frame, and the routes that it needs besides Gradio's."""

from pathlib import Path

import gradio as gr
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mmface_jax import Model
from mmface_jax.studio.describe import DescribeTab
from mmface_jax.studio.panel import panel
from mmface_jax.studio.photos import PhotosTab
from mmface_jax.studio.pictures import face_route
from mmface_jax.studio.visits import Visits


def build(model: Model, inbox: Path, visits: Visits) -> tuple[gr.Blocks, list[Route]]:
    """`inbox` is the folder that Gradio serves, and in which it receives uploads."""
    (folder := inbox / "pages").mkdir(parents=True)

    async def leave(request: Request) -> Response:
        visits.leave((await request.body()).decode(errors="replace"))
        return Response(status_code=204)

    with gr.Blocks(title="mmface studio", analytics_enabled=False) as page:
        gr.Markdown(
            "# mmface studio\n"
            "A generated face is an illustration, never evidence of who someone is."
        )
        with gr.Tab("Describe"):
            panel(DescribeTab(model, folder), storage=f"mmface-{model.file.fingerprint}")
        with gr.Tab("Age and edit"):
            panel(PhotosTab(model, folder, visits), farewell="/leave")
    return page, [face_route(model, folder), Route("/leave", leave, methods=["POST"])]
