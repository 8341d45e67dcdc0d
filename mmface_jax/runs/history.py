"""A run's metrics: `metrics.jsonl`, and the same figures for TensorBoard."""

import contextlib
import json
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mmface_jax.io import files

Record = dict[str, Any]
"""The figures that were logged at one step, by name."""


def read(path: Path) -> list[Record]:
    """The complete lines. A kill or a full disk may have cut the last one short."""
    with files.reading(path, "Remove the damaged line."):
        lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines if line.strip()]


def write(path: Path, records: list[Record]) -> None:
    files.write_text(path, "".join(json.dumps(record) + "\n" for record in records))


class History:
    """Appends records, after dropping those of the steps that a resume is about to take again."""

    def __init__(self, path: Path, tensorboard: Path, step: int) -> None:
        # `SummaryWriter` has its own thread, where a full disk would print a traceback and hang.
        from tensorboardX.event_file_writer import EventsWriter  # Slow to import.
        from tensorboardX.proto.event_pb2 import SessionLog

        self._path, self._tensorboard = path, tensorboard
        self.records = [record for record in read(path) if record["step"] <= step]
        write(path, self.records)
        with files.writing(tensorboard):
            tensorboard.mkdir(exist_ok=True)
            self._events = EventsWriter(str(tensorboard / "events"))
        self._write_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def append(self, record: Record) -> None:
        """Adds a record. One for the same step as the last record takes its place."""
        if self.records and self.records[-1]["step"] == record["step"]:
            self.records[-1] = record
            write(self._path, self.records)
        else:
            with files.writing(self._path), self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
            self.records.append(record)
        scalars = [
            {"tag": name, "simple_value": value}
            for name, value in record.items()
            if name != "step" and not isinstance(value, str)
        ]
        self._write_event(step=record["step"], summary={"value": scalars})

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The failed write has been reported already.
            self._events.close()

    def _write_event(self, **fields: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with files.writing(self._tensorboard):
            self._events.write_event(Event(wall_time=time.time(), **fields))
            self._events.flush()


def best_steps(records: list[Record], saved: Collection[int]) -> dict[int, int]:
    """For each resolution, the saved step with the lowest `score`, by the last measure used."""
    scored = [record for record in records if "score" in record and record["step"] in saved]
    measures = {record["resolution"]: record["score_name"] for record in scored}
    comparable = [r for r in scored if r["score_name"] == measures[r["resolution"]]]
    comparable.sort(key=lambda record: (-record["score"], record["step"]))
    return {record["resolution"]: record["step"] for record in comparable}
