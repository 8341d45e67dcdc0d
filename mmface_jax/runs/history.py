"""A run's `metrics.jsonl`."""

import itertools
import json
from collections.abc import Collection, Sequence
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


def minutes(records: Sequence[Record]) -> list[float]:
    """The time spent in training steps by each record."""
    pairs = itertools.pairwise([{"step": 0}, *records])
    spans = ((b["step"] - a["step"]) * b["seconds_per_step"] / 60 for a, b in pairs)
    return [*itertools.accumulate(spans)]


def best_steps(records: list[Record], saved: Collection[int]) -> dict[int, int]:
    """For each resolution, the saved step with the lowest `score`, by the last measure used."""
    scored = [record for record in records if "score" in record and record["step"] in saved]
    measures = {record["resolution"]: record["score_name"] for record in scored}
    comparable = [r for r in scored if r["score_name"] == measures[r["resolution"]]]
    comparable.sort(key=lambda record: (-record["score"], record["step"]))
    return {record["resolution"]: record["step"] for record in comparable}
