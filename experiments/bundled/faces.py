"""Chooses and labels the bundled model's faces, and writes bundled.csv among them.

    python -m experiments.bundled.faces FairFace --test test.txt --leave-out reserved.txt

The folder is FairFace's download with a padding of 0.25. Both lists have a name such as
train/7.jpg on each line. A contact sheet of each label is written to --cache: look at them.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from experiments.bundled import probes
from experiments.bundled.collection import Collection
from experiments.bundled.measures import Measures
from mmface_jax.io import images, tables

_OLD = "60-69", "more than 70"
_KEPT = 25_200
_BEARD = 0.6  # At even odds, shadows count as stubble.
_SHEET = 14


def usable(measures: Measures, is_old: np.ndarray) -> np.ndarray:
    """Old faces are few, so they may be softer."""
    return (
        (measures.confidence > 0.8)
        & (measures.offset < 0.1)
        & (np.abs(measures.head_turn) <= 35)
        & (measures.brightest > 42)
        & (measures.colour > 5)
        & (measures.sharpness > np.where(is_old, 0.13, 0.16))
    )


def labelled(row: dict[str, str], measures: Measures, chances: dict[str, np.ndarray]) -> dict:
    is_male, has_glasses = row["gender"] == "Male", chances["Eyeglasses"][1] > 0.5
    has_sunglasses = has_glasses and chances["Sunglasses"][1] > 0.5
    can_shave = is_male and row["age"] not in ("0-2", "3-9")
    is_found = measures.confidence > 0
    return {
        "file": row["file"],
        "age": row["age"],
        "Male": int(is_male),
        **{name: int(chances[name].argmax()) for name in ("Smiling", "Mouth_Open")},
        "Eyeglasses": int(has_glasses and not has_sunglasses),
        "Sunglasses": int(has_sunglasses),
        "Beard": int(can_shave and chances["Beard"][1] > _BEARD),
        "hair": probes.VALUES["hair"][chances["hair"].argmax()],
        # The whites of the eyes correct the tone, and sunglasses hide them.
        "skin_tone": round(float(measures.skin_tone), 2) if is_found and not has_sunglasses else "",
        "head_turn": round(float(measures.head_turn), 1) if is_found else "",
        "race": row["race"],
    }


def write_sheets(collection: Collection, rows: list[dict]) -> None:
    """A sheet has a line of random faces for each value, or for each seventh of a scale."""
    shuffled = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]
    for name in [*rows[0]][3:-2]:
        known = [row for row in shuffled if row[name] != ""]
        values = [row[name] for row in known]
        if len(set(values)) > _SHEET:
            numbers = np.array(values, float)
            values = np.digitize(numbers, np.linspace(numbers.min(), numbers.max(), 8)[1:-1])
        each = _SHEET * max(1, 8 // len(set(values)))
        chosen = [
            i for x in np.unique(values) for i in np.flatnonzero(np.array(values) == x)[:each]
        ]
        faces = collection.images([known[i]["file"] for i in chosen], 96)
        sheet = images.grid([faces], columns=_SHEET)
        images.save_png(sheet, collection.cache / f"{name}.png", synthetic=False)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("faces", type=Path)
    parser.add_argument("--test", type=Path, help="the faces to label as the test split")
    parser.add_argument("--leave-out", type=Path, help="faces that must not be trained on")
    parser.add_argument("--cache", type=Path, default=Path("results/fairface"))
    arguments = parser.parse_args()
    test, left_out = (
        set(path.read_text().split() if path else ())
        for path in (arguments.test, arguments.leave_out)
    )
    collection = Collection(arguments.faces, arguments.cache)
    paths = sorted(arguments.faces.glob("fairface_label_*.csv"))
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    rows = np.array([row for row in rows if row["file"] not in left_out - test])
    is_test = np.array([row["file"] in test for row in rows])
    is_old = np.array([row["age"] in _OLD for row in rows])
    measures = collection.measures([row["file"] for row in rows])
    found = np.flatnonzero(usable(Measures(*measures.T), is_old) | is_test)
    features = collection.features([row["file"] for row in rows[found]])
    chances = {name: probes.chances(x, features) for name, x in np.load(probes.STORED).items()}

    # Masks, hands, face paint and coloured light would all come out as flaws.
    doubt = chances["obscured"][:, 1] * np.where(is_old[found], 0.5, 1)
    kept = np.where(is_test[found], -1, doubt).argsort()[: _KEPT + is_test.sum()]
    table = [
        labelled(rows[row], Measures(*measures[row]), {k: x[i] for k, x in chances.items()})
        | {"split": "test" if is_test[row] else "train"}
        for i, row in zip(np.sort(kept), found[np.sort(kept)], strict=True)
    ]
    tables.write_csv(arguments.faces / "bundled.csv", table)
    write_sheets(collection, [row for row in table if row["split"] == "train"])
    print(f"Kept {len(table)} of {len(rows)} faces. The contact sheets are in {arguments.cache}.")


if __name__ == "__main__":
    main()
