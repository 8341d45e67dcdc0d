"""Writes a run's figures, sample grids and config as TensorBoard events."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path

from mmface_jax.io import files

_TEXT = {"plugin_data": {"plugin_name": "text"}}


class Board:
    """An event file whose steps replace any after `step` in earlier files."""

    def __init__(self, folder: Path, step: int) -> None:
        # `SummaryWriter` has its own thread, where a full disk would print a traceback and hang.
        from tensorboardX.event_file_writer import EventsWriter  # Slow to import.

        self._folder = folder
        with files.writing(folder):
            folder.mkdir(exist_ok=True)
            self._events = EventsWriter(str(folder / "events"))
        self._write(step=step + 1, session_log={"status": "START"})

    def scalars(self, step: int, figures: Mapping[str, object]) -> None:
        numbers = ((k, v) for k, v in figures.items() if k != "step" and not isinstance(v, str))
        self._summary(step, *({"tag": name, "simple_value": value} for name, value in numbers))

    def png(self, step: int, name: str, data: bytes) -> None:
        self._summary(step, {"tag": name, "image": {"encoded_image_string": data}})

    def text(self, step: int, name: str, text: str) -> None:
        """TensorBoard renders Markdown, in which an indented block stays plain text."""
        block = "".join(f"    {line}\n" for line in text.splitlines()).encode(errors="replace")
        tensor = {"dtype": "DT_STRING", "string_val": [block]}
        self._summary(step, {"tag": name, "metadata": _TEXT, "tensor": tensor})

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The failed write has been reported already.
            self._events.close()

    def _summary(self, step: int, *values: object) -> None:
        self._write(step=step, summary={"value": values})

    def _write(self, **fields: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with files.writing(self._folder):
            self._events.write_event(Event(wall_time=time.time(), **fields))
            self._events.flush()
