"""Serving the studio to this computer only, and leaving nothing behind."""

import os
import signal
import tempfile
import threading
from pathlib import Path

from mmface_jax import Model, UserError

_HOST = "127.0.0.1"
_LARGEST_UPLOAD = "100mb"


def serve(model: Model, port: int | None = None, open_browser: bool = False) -> None:
    """Returns at Ctrl-C, SIGTERM or the loss of the terminal."""
    if port is not None and not 1 <= port <= 65535:
        raise UserError("--port must be from 1 to 65535.")
    stopped = threading.Event()
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & {*dir(signal)}:
        signal.signal(getattr(signal, name), lambda *_: stopped.set())
    with tempfile.TemporaryDirectory(prefix="mmface-studio-") as folder:
        # Gradio reads these as it is imported. Settings meant for other apps could share files.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ.update(GRADIO_TEMP_DIR=folder, GRADIO_ANALYTICS_ENABLED="False")
        import gradio as gr
        from starlette.middleware import Middleware
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        from mmface_jax.studio.page import STYLE, build

        page = build(model, Path(folder))
        # Another site's name that resolves to loopback must not reach the page.
        hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])
        try:
            _, address, _ = page.launch(
                server_name=_HOST, server_port=port, share=False, inbrowser=open_browser,
                prevent_thread_lock=True, quiet=True, max_file_size=_LARGEST_UPLOAD,
                footer_links=[], run_history=False, enable_monitoring=False, css=STYLE,
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                app_kwargs={"middleware": [hosts]},
            )  # fmt: skip
        except OSError:
            raise UserError(f"Port {port or 7860} is taken. Choose another --port.") from None
        print(f"The studio is at {address} until you press Ctrl-C.", flush=True)
        while not stopped.wait(0.2):
            pass
        page.close(verbose=False)
