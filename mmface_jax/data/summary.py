"""The report of `prepare`: counts, skipped files and a contact sheet."""

import collections
import itertools
import json
from typing import TypedDict

import cv2
import numpy as np

from mmface_jax.data.conditions import UNKNOWN
from mmface_jax.data.findings import Findings
from mmface_jax.data.store import CURE, Dataset, Part
from mmface_jax.io import files, images, tables

_SHOWN, _AVERAGED = 11, 512


class Skipped(TypedDict):
    count: int
    first: list[str]


class Summary(TypedDict):
    """The content of summary.json. `counts` is by modality, and `skipped` by reason."""

    layout: str
    resolution: int
    counts: dict[str, dict[str, int]]
    skipped: dict[str, Skipped]
    bad_files: int
    notes: list[str]


def _spread(part: Part, size: int, count: int) -> np.ndarray:
    return part.images(size, np.linspace(0, len(part) - 1, count).astype(int))


def _outline(part: Part, size: int) -> np.ndarray:
    """A modality's mean edge map, which unlike brightness is comparable across modalities."""
    grey = _spread(part, size, min(len(part), _AVERAGED)).mean(-1, dtype=np.float32)
    edges = cv2.resize(np.hypot(*np.gradient(grey, axis=(1, 2))).mean(0), (64, 64))
    return np.asarray(cv2.GaussianBlur(edges, (0, 0), 1.5) - cv2.GaussianBlur(edges, (0, 0), 8))


def framing_gap(first: Part, second: Part, size: int) -> tuple[float, float] | None:
    """The zoom and shift between two modalities' faces, if there clearly is one."""
    reference, other = _outline(first, size), _outline(second, size)[12:-12, 12:-12]
    fits = []
    for side in range(44, 100, 4):
        scores = cv2.matchTemplate(cv2.resize(reference, (side, side)), other, cv2.TM_CCOEFF_NORMED)
        _, best, _, corner = cv2.minMaxLoc(scores)
        fits.append((best, side / 64, float(np.hypot(*np.subtract(corner, side / 2 - 20))) / 64))
    best, zoom, shift = max(fits)
    as_is = cv2.matchTemplate(reference[12:-12, 12:-12], other, cv2.TM_CCOEFF_NORMED).item()
    return (zoom, shift) if best > as_is + 0.15 and (abs(zoom - 1) > 0.1 or shift > 0.06) else None


def _counts(dataset: Dataset, train: Part, test: Part) -> dict[str, int]:
    schema = dataset.domain.schema
    counts = {"training images": len(train), "test images": len(test)}
    for name, column in zip(schema.attributes, train.labels.T, strict=False):
        counts[name] = int((column == 1).sum())
    for index, group in enumerate(schema.groups, len(schema.attributes)):
        for value, name in enumerate(group.values):
            counts[f"{group.name} {name}"] = int((train.labels[:, index] == value).sum())
    for scale in schema.scales:
        known = train.labels[:, schema.column(scale.name)] != UNKNOWN
        counts[f"{scale.name} {scale.low:g} to {scale.high:g}"] = int(known.sum())
    return {**counts, "unknown labels": int((train.labels == UNKNOWN).sum())}


def write(dataset: Dataset, findings: Findings) -> None:
    size = min(dataset.resolution, 128)
    captured = [part for part in dataset.train if not part.modality.derived_from]
    for first, other in itertools.product(captured[:1], captured[1:]):
        if size >= 32 and (gap := framing_gap(first, other, size)):
            findings.notes.append(
                f"The {other.modality.name} and {first.modality.name} faces are framed "
                f"differently (size × {gap[0]:.2f}, shifted by {gap[1]:.0%} of the side), but they "
                "share one trunk. Compare the mean faces, and give eye positions in the table."
            )
    rows = []
    for part in dataset.train:
        mean = _spread(part, size, min(len(part), _AVERAGED)).mean(0, keepdims=True)
        rows.append(np.concatenate([mean.astype(np.uint8), _spread(part, size, _SHOWN)]))
    sheet = images.grid(rows, columns=_SHOWN + 1)
    images.save_png(sheet, dataset.folder / "contact_sheet.png", synthetic=False)
    if findings.skipped:
        skipped = [{"file": name, "reason": reason} for name, reason in findings.skipped]
        tables.write_csv(dataset.folder / "skipped.csv", skipped)
    reasons = collections.defaultdict(list)
    for name, reason in findings.skipped:
        reasons[reason.partition(" (")[0]].append(name)
    pairs = zip(dataset.train, dataset.test, strict=True)
    report: Summary = {
        "layout": dataset.manifest["layout"],
        "resolution": dataset.resolution,
        "counts": {train.modality.name: _counts(dataset, train, test) for train, test in pairs},
        "skipped": {
            why: {"count": len(names), "first": names[:5]} for why, names in reasons.items()
        },
        "bad_files": findings.bad_files,
        "notes": findings.notes,
    }
    files.write_json(dataset.folder / "summary.json", report)


def read(dataset: Dataset) -> Summary:
    path = dataset.folder / "summary.json"
    with files.reading(path, CURE):
        report: Summary = json.loads(path.read_bytes())
    return report


def describe(dataset: Dataset) -> str:
    report = read(dataset)
    counts = report["counts"]
    rows = [["", *counts]]
    for key in next(iter(counts.values())):
        rows.append([key, *(str(column[key]) for column in counts.values())])
    left, right = max(len(row[0]) for row in rows), max(8, *map(len, counts)) + 2
    lines = [f"Read {report['layout']}, at {report['resolution']} px:"]
    lines += ["  " + row[0].ljust(left) + "".join(c.rjust(right) for c in row[1:]) for row in rows]
    for reason, found in report["skipped"].items():
        names = ", ".join(found["first"]) + ", …" * (found["count"] > len(found["first"]))
        lines.append(f"Skipped {found['count']}, each because {reason}: {names}")
    if report["skipped"]:
        lines.append(f"Every skipped file: {dataset.folder / 'skipped.csv'}")
    sheet = dataset.folder / "contact_sheet.png"
    return "\n".join([*lines, *report["notes"], f"Mean faces and examples: {sheet}"])
