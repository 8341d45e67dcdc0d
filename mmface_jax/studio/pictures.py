"""The addresses of the page's pictures."""

import functools
import tempfile
import zlib
from pathlib import Path
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from mmface_jax import Code, Model, UserError


def file_address(path: Path) -> str:
    return f"/gradio_api/file={quote(str(path))}"


def face_address(face: str, modality: str) -> str:
    return f"/face?{urlencode({'modality': modality, 'code': face})}"


def face_file_name(face: str, modality: str) -> str:
    return f"face_{zlib.crc32(face.encode()):08x}_{modality}.png"


def face_route(model: Model, folder: Path) -> Route:
    """Draws a generated face from the code in its address, so that the server stores none."""

    @functools.lru_cache(64)
    def files(face: str) -> dict[str, bytes]:
        code, found = Code.from_text(face), {}
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for modality, (pixels,) in model.adjust(code).items():
                code.save(pixels, path := Path(scratch, "face.png"))
                found[modality] = path.read_bytes()
        return found

    def respond(request: Request) -> Response:
        try:
            png = files(request.query_params["code"])[request.query_params["modality"]]
        except (KeyError, UserError):
            return PlainTextResponse("This model has no such face.", 404)
        return Response(png, 200, {"Cache-Control": "private, max-age=3600"}, "image/png")

    files(model.draw_codes(count=1)[0].as_text())  # This compiles now, not at the first click.
    return Route("/face", respond)
