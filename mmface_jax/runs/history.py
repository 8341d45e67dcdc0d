"""A run's record of itself: `metrics.jsonl`, and the same figures for TensorBoard."""

import contextlib
import json
from pathlib import Path
from typing import Any

from mmface_jax.io import files

Record = dict[str, Any]


def read(path: Path) -> list[Record]:
    """The complete lines. A kill may have cut the last one short."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


def write(path: Path, records: list[Record]) -> None:
    files.write_text(path, "".join(json.dumps(record) + "\n" for record in records))


class History(contextlib.ExitStack):
    """Appends records, after dropping those of steps that a resume is about to take again."""

    def __init__(self, path: Path, tensorboard: Path, step: int) -> None:
        import tensorboardX  # Slow to import, and needed only to train.

        super().__init__()
        self.records = [record for record in read(path) if record["step"] <= step]
        write(path, self.records)
        self._file = self.enter_context(path.open("a", encoding="utf-8", buffering=1))
        board = tensorboardX.SummaryWriter(str(tensorboard), purge_step=step + 1, flush_secs=30)
        self._board = self.enter_context(board)

    def append(self, record: Record) -> None:
        self.records.append(record)
        self._file.write(json.dumps(record) + "\n")
        for name, value in record.items():
            if name != "step" and not isinstance(value, str):
                self._board.add_scalar(name, value, record["step"])


def best_steps(records: list[Record]) -> dict[int, int]:
    """For each resolution, the step with the lowest `score`, by the measure last used there."""
    scored = [record for record in records if "score" in record]
    measures = {record["resolution"]: record["score_name"] for record in scored}
    comparable = [r for r in scored if r["score_name"] == measures[r["resolution"]]]
    comparable.sort(key=lambda record: (-record["score"], record["step"]))
    return {record["resolution"]: record["step"] for record in comparable}
