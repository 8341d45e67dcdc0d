"""Asks dlib's recogniser, which chose nothing, about a set that `mmface identities` wrote.

    python -m experiments.bundled.identity_set set/ fairface

The second folder has test.csv and faces that are framed like the model's. Two faces are one person
if they are as close as one in 1,000 pairs of those faces are, at the set's size.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist, pdist

import mmface_jax
from experiments.bundled.aging import rows_of
from experiments.judges import Dlib, apart, strict_threshold
from mmface_jax.data.store import resize
from mmface_jax.faces.detect import Detector
from mmface_jax.inference.portrait import read
from mmface_jax.inference.projector import Projector


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("set", type=Path)
    parser.add_argument("faces", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--table", default="test.csv", help="the real strangers")
    parser.add_argument("--strangers", type=int, default=500, help="from the table's end")
    parser.add_argument("--whole", type=int, default=100, help="people whose every photo is read")
    arguments = parser.parse_args()
    model, dlib, folder = mmface_jax.load(arguments.model), Dlib(), arguments.set
    rows = [row for row in rows_of(folder / "labels.csv") if row["modality"] == "visible"]
    people = [[*group] for _, group in itertools.groupby(rows, lambda row: row["identity"])]
    strangers = rows_of(arguments.faces / arguments.table)[-arguments.strangers :]
    real = [resize(read(arguments.faces / row["file"]), model.resolution) for row in strangers]
    strict = strict_threshold(dlib(real))

    # The last people are the ones who were hardest to find.
    whole = people[-arguments.whole :]
    photos = np.array([[read(folder / row["file"]) for row in person] for person in whole])
    references = dlib(read(folder / person[0]["file"]) for person in people)
    others = np.stack([dlib(faces[1:]) for faces in photos])
    every = np.concatenate([references[-len(whole) :, None], others], axis=1)

    def report(name: str, gaps: np.ndarray) -> None:
        print(f"| {name} | {gaps.size:,} | {(gaps < strict).mean():.2%} |")

    print(f"| | Pairs | One person, at {strict:.3f} |\n|---|---|---|")
    report("Two people's references", pdist(references))
    across = [cdist(first, second) for first, second in itertools.combinations(every, 2)]
    report("Any photos of two people", np.array(across))
    report("A photo and its person's reference", own := apart(others, every[:, :1]))
    report("Any two photos of one person", np.array([pdist(person) for person in every]))
    print("\nBy face, from 0001:", (own < strict).mean(0).round(2))

    within, among = _pose_and_light(photos), _pose_and_light(np.array(real)[None, : len(whole)])
    print(f"Deviation of (turn, side light) within a person: {within}; among real faces: {among}.")
    wanted = np.array([[mmface_jax.Code.read(folder / r["file"]).labels for r in p] for p in whole])
    wanted = np.concatenate(wanted)
    plain = model.render(model.inputs(count=len(wanted))[0], model.schema.encode(wanted))["visible"]
    for name, pictures in (("this set", np.concatenate(photos)), ("random seeds", plain)):
        print(f"The encoder agrees with the labels of {name}:", _agreement(model, pictures, wanted))


def _pose_and_light(groups: np.ndarray) -> np.ndarray:
    """The standard deviations, within groups of photos, of the head's turn and of side light.

    The turn is how far the nose lies from between the eyes, in eye distances. Side light is the
    log ratio of the two cheeks' brightness.
    """
    detector = Detector()

    def measures(photo: np.ndarray) -> tuple[float, float]:
        face = detector.in_crop(photo)
        left, right, nose = face.landmarks[:3, 0] if face else [np.nan] * 3
        cheeks = resize(photo, 8)[3:5, [2, 5]].mean((0, 2)) + 1
        return (nose - (left + right) / 2) / (right - left), np.log(cheeks[0] / cheeks[1])

    values = np.array([[measures(photo) for photo in group] for group in groups])
    return np.sqrt(np.nanmean(np.nanvar(values, axis=1, ddof=1), axis=0)).round(3)


def _agreement(model: mmface_jax.Model, photos: np.ndarray, wanted: np.ndarray) -> str:
    projector = Projector(model)
    logits = np.stack([projector.encode(photo / np.float32(127.5) - 1)[1] for photo in photos])
    shares = (projector.likeliest_labels(logits) == wanted).mean(0)
    pairs = zip(model.schema.fields, shares, strict=True)
    return ", ".join(f"{name} {share:.0%}" for name, share in pairs if name not in model.scales)


if __name__ == "__main__":
    main()
