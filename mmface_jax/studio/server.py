"""Serving the studio to its owner only, and leaving nothing behind."""

import contextlib
import os
import secrets
import signal
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mmface_jax import Model, UserError
from mmface_jax.studio.access import RequireToken

if TYPE_CHECKING:
    import gradio as gr

    from mmface_jax.studio.visits import Visits

_HOST = "127.0.0.1"


def serve(model: Model, port: int | None = None, open_browser: bool = False) -> None:
    """Returns at Ctrl-C, SIGTERM or the loss of the terminal."""
    if port is not None and not 1 <= port <= 65535:
        raise UserError("--port must be from 1 to 65535.")
    stopped = threading.Event()
    signals = [getattr(signal, name) for name in {"SIGINT", "SIGTERM", "SIGHUP"} & {*dir(signal)}]
    for number in signals:
        signal.signal(number, lambda *_: stopped.set())
    with tempfile.TemporaryDirectory(prefix="mmface-studio-") as folder:
        inbox = Path(folder, "served")
        # Gradio reads these as it is imported. Settings meant for other apps could share files.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ.update(GRADIO_TEMP_DIR=str(inbox), GRADIO_ANALYTICS_ENABLED="False")
        with _no_proxy():
            page, visits, address = _launch(model, inbox, port)
        print(f"The studio is at {address} until you press Ctrl-C.", flush=True)
        if open_browser:
            _open(address, Path(folder, "open.html"))
        while not stopped.wait(1):
            visits.sweep()
        page.close(verbose=False)
        visits.close()
    # Python now waits for a cancelled job to end its step, which a second signal cuts short.
    for number in signals:
        signal.signal(number, signal.SIG_DFL)


def _launch(model: Model, inbox: Path, port: int | None) -> tuple["gr.Blocks", "Visits", str]:
    import gradio as gr
    from starlette.middleware import Middleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from mmface_jax.studio.page import build
    from mmface_jax.studio.panel import LARGEST_UPLOAD, WEB
    from mmface_jax.studio.visits import Visits

    visits, token = Visits(inbox), secrets.token_urlsafe()
    page, routes = build(model, inbox, visits)
    style = (WEB / "style.css").read_text("utf-8")  # Gradio would rewrite what is given as `css`.
    guards = [
        # Another site's name that resolves to loopback must not reach the page.
        Middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"]),
        Middleware(RequireToken, token=token),
    ]
    try:
        _, address, _ = page.launch(
            server_name=_HOST, server_port=port, share=False, prevent_thread_lock=True, quiet=True,
            max_file_size=LARGEST_UPLOAD, footer_links=[], run_history=False,
            enable_monitoring=False, head=f"<style>{style}</style>",
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            app_kwargs={"middleware": guards, "routes": routes},
        )  # fmt: skip
    except OSError:
        raise UserError(f"Port {port or 7860} is taken. Choose another --port.") from None
    return page, visits, f"{address}?token={token}"


@contextlib.contextmanager
def _no_proxy() -> Iterator[None]:
    """Gradio calls its own address as it starts. Later downloads still need the user's proxy."""
    before, os.environ["no_proxy"] = os.environ.get("no_proxy"), "*"
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        if before is not None:
            os.environ["no_proxy"] = before


def _open(address: str, redirect: Path) -> None:
    """Goes through a private file, because every account can read a browser's command line."""
    redirect.write_text(f'<meta http-equiv="refresh" content="0; url={address}">')
    threading.Thread(target=webbrowser.open, args=[redirect.as_uri()], daemon=True).start()
