"""Measures reconstruction and aging, Age-cGAN's Table 1 among them, and prints the docs' tables.

    python -m experiments.bundled.aging fairface london --model runs/imdb_wiki --out results/aging

The first folder has train.csv and test.csv, with the columns file, age and race, and faces that are
framed like the model's. The second has whole photos, and labels.csv with file, identity and age.
Each face is aged to every group that is two or more from its labelled one. The judges are dlib's
recogniser and the fine-tuned ResNet-50, which no search has seen. A second run carries on.
"""

import argparse
import csv
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import mmface_jax
from experiments.judges import STOCK, Dlib, apart, strict_threshold
from mmface_jax.config.data import Options
from mmface_jax.data.conditions import AGE, age_group
from mmface_jax.data.prepare import prepare
from mmface_jax.evaluation.judge import trained_judge
from mmface_jax.inference.portrait import Portrait, read
from mmface_jax.inference.projector import Projector

METHODS = "encoder", "pixel", "identity", "combined", "tuned"
Results = dict[str, np.ndarray]


def rows_of(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def measure(projector: Projector, dlib: Dlib, portrait: Portrait, age: int) -> Results:
    """The embeddings of one face's versions, and the pictures for the age judge."""
    model, column = projector.model, projector.model.schema.column(AGE.name)
    found = {m: projector.invert([portrait], [model.request(None, None)], m)[0] for m in METHODS}
    targets = [target for target in range(len(AGE.values)) if abs(target - age) >= 2]
    labels = np.tile(found["tuned"].labels, (len(targets), 1))
    labels[:, column] = targets
    versions = [portrait, *(found["tuned"].changed(row)[0] for row in labels)]
    original, *aged = dlib(version.crop(128, 3) for version in versions)
    return {
        "original": original,
        "rebuilt": apart(original, dlib(inverted.reconstruction for inverted in found.values())),
        "aged": apart(original, np.array(aged)),
        "targets": np.array(targets),
        "error": np.array(found["tuned"].labels[column] - age),
        "pictures": np.stack([version.crop(model.resolution, 3) for version in versions]),
    }


def summary(faces: list[Results], threshold: float) -> dict[str, float]:
    """Each face counts once, however many targets it has."""

    def mean(figure: Any) -> float:
        return float(np.mean([np.mean(figure(face)) for face in faces]))

    def on_target(face: Results, judged: Any) -> np.ndarray:
        return np.abs(judged - face["targets"]) <= 1

    def kept(face: Results) -> np.ndarray:
        return face["aged"] < threshold

    rebuilt = np.mean([face["rebuilt"] < threshold for face in faces], axis=0)
    return {
        **{
            f"Reconstruction recognised: {m}": share
            for m, share in zip(METHODS, rebuilt, strict=True)
        },
        "Aged: recognised": mean(kept),
        "Aged: within one group of the target": mean(lambda f: on_target(f, f["judged"][1:])),
        "Aged: both": mean(lambda f: kept(f) & on_target(f, f["judged"][1:])),
        "The unchanged photo: both": mean(lambda f: on_target(f, f["judged"][0])),
        "Source age estimated within one group": mean(lambda f: np.abs(f["error"]) <= 1),
    }


def show(columns: dict[str, dict[str, float]]) -> None:
    print(f"\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(f'{column[name]:.1%}' for column in columns.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("faces", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=200, help="how many test faces")
    parser.add_argument("--out", type=Path, required=True, help="a folder for this model alone")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    model, dlib = mmface_jax.load(arguments.model), Dlib()
    projector = Projector(model)
    with tempfile.TemporaryDirectory() as scratch:
        source = Options(str(arguments.faces), str(arguments.faces / "train.csv"))
        data = prepare(source, model.resolution, Path(scratch), force=True)
        judge = trained_judge(data, model.resolution, "finetuned")
        real, ages = data.test[0].images(model.resolution), data.test[0].labels[:, -1]

    def judged(pictures: np.ndarray) -> np.ndarray:
        return judge(pictures)[:, -len(AGE.values) :].argmax(1)

    def results(folder: Path, rows: list[dict[str, str]], is_framed: bool) -> list[Results]:
        faces = []
        for row in tqdm(rows, folder.name, disable=None):
            path = arguments.out / f"{folder.name}_{Path(row['file']).stem}.npz"
            if not path.exists():
                image, template = read(folder / row["file"]), projector.template
                portrait = (
                    Portrait.whole(image, template)
                    if is_framed
                    else Portrait.find(image, template, None)
                )
                np.savez(path, **measure(projector, dlib, portrait, age_group(row["age"])))
            faces.append(dict(np.load(path)))
        every = judged(np.concatenate([face["pictures"] for face in faces]))
        ends = np.cumsum([len(face["pictures"]) for face in faces])
        return [{**f, "judged": j} for f, j in zip(faces, np.split(every, ends[:-1]), strict=True)]

    test = rows_of(arguments.faces / "test.csv")[: arguments.count]
    people = {
        row["identity"]: row for row in rows_of(arguments.photos / "labels.csv")[::-1] if row["age"]
    }
    sets = {
        "Test faces": results(arguments.faces, test, is_framed=True),
        "Photos": results(arguments.photos, list(people.values()), is_framed=False),
    }
    strict = {
        name: strict_threshold(np.stack([f["original"] for f in s])) for name, s in sets.items()
    }
    show({
        f"{name} ({len(faces)}) at {threshold:.3f}": summary(faces, threshold)
        for name, faces in sets.items()
        for threshold in (strict[name], STOCK)
    })  # fmt: skip
    races = {race: [] for race in sorted({row["race"] for row in test})}
    for row, face in zip(test, sets["Test faces"], strict=True):
        races[row["race"]].append(face)
    show(
        {
            f"{race} ({len(some)})": summary(some, strict["Test faces"])
            for race, some in races.items()
        }
    )

    generated = [model.generate(age=AGE.values[age], count=1, seed=i) for i, age in enumerate(ages)]
    fake = np.concatenate([faces[model.modalities[0]] for faces in generated])
    on_real, on_fake = ((judged(pictures) == ages).mean() for pictures in (real, fake))
    print(
        f"\nThe exact age group of {len(ages)} faces: real {on_real:.1%}, generated {on_fake:.1%} "
        f"({on_fake / on_real - 1:+.1%})."
    )


if __name__ == "__main__":
    main()
