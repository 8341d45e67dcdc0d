"""Fits the linear probes that label FairFace, and writes them to probes.npz beside this file.

    python -m experiments.bundled.probes FairFace experiments/bundled/examples.csv more.csv

Each table has FairFace's name for a face under `file`, and any of the columns in `VALUES`. A probe
whose column no table has stays as it is.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from experiments.bundled.collection import Collection

STORED = Path(__file__).with_suffix(".npz")
_BINARY = "Smiling", "Mouth_Open", "Eyeglasses", "Sunglasses", "Beard", "obscured"
VALUES = {**dict.fromkeys(_BINARY, ("0", "1")), "hair": ("black", "brown", "blond", "grey")}
_DECAY, _FOLDS = 50, 5


def chances(weights: np.ndarray, features: np.ndarray) -> np.ndarray:
    return softmax(features @ weights[:-1] + weights[-1], axis=1)


def fit(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights of a logistic regression, with its biases in the last row."""
    mean, deviation = features.mean(0), features.std(0)
    x = np.c_[(features - mean) / deviation, np.full(len(features), 5)]
    targets = np.eye(labels.max() + 1)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(x @ flat.reshape(x.shape[1], -1), axis=1)
        slope = (x.T @ (np.exp(logs) - targets)).ravel() + _DECAY * flat
        return -(logs * targets).sum() + _DECAY * flat @ flat / 2, slope

    start = np.zeros(x.shape[1] * targets.shape[1])
    found = minimize(loss, start, jac=True, method="L-BFGS-B").x.reshape(x.shape[1], -1)
    weights = found[:-1] / deviation[:, None]
    return np.vstack([weights, 5 * found[-1] - mean @ weights]).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("faces", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, default=Path("results/fairface"))
    arguments = parser.parse_args()
    collection = Collection(arguments.faces, arguments.cache)
    rows = [r for t in arguments.tables for r in csv.DictReader(t.read_text().splitlines())]
    every = collection.features([row["file"] for row in rows])
    probes = dict(np.load(STORED)) if STORED.exists() else {}
    for name, values in VALUES.items():
        if known := [i for i, row in enumerate(rows) if row.get(name)]:
            x, y = every[known], np.array([values.index(rows[i][name]) for i in known])
            held = np.arange(len(y)) % _FOLDS == 0
            agreed = chances(fit(x[~held], y[~held]), x[held]).argmax(1) == y[held]
            print(f"{name}: {agreed.mean():.1%} of {held.sum()} examples that were held out")
            probes[name] = fit(x, y)
    np.savez(STORED, **probes)


if __name__ == "__main__":
    main()
