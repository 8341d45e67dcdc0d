"""Asks dlib's recogniser who a model's faces are, and prints the model card's table.

    python -m experiments.bundled.identities fairface

The folder has test.csv and faces that are framed like the model's. Two faces are one person if they
are as close as one in 1,000 pairs of the test faces are, at the model's size.
"""

import argparse
from pathlib import Path

import numpy as np

import mmface_jax
from experiments.bundled.aging import rows_of
from experiments.judges import STOCK, Dlib, apart, strict_threshold
from mmface_jax.data.sketch import sketch
from mmface_jax.data.store import resize
from mmface_jax.evaluation import variety
from mmface_jax.inference.portrait import read


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("faces", type=Path)
    parser.add_argument("--model")
    parser.add_argument(
        "--pairs", type=int, default=500, help="of seeds; flips take a quarter each"
    )
    parser.add_argument("--gallery", type=int, default=200, help="how many test faces")
    arguments = parser.parse_args()
    model, dlib = mmface_jax.load(arguments.model), Dlib()
    rows = rows_of(arguments.faces / "test.csv")[: arguments.gallery]
    photos = [read(arguments.faces / row["file"]) for row in rows]
    real = dlib(resize(photo, model.resolution) for photo in photos)
    strict = strict_threshold(real)
    print(f"| | At {strict:.3f} | At {STOCK} |\n|---|---|---|")

    def report(name: str, gaps: np.ndarray) -> None:
        shares = " | ".join(f"{(gaps < threshold).mean():.1%}" for threshold in (strict, STOCK))
        print(f"| {name} ({len(gaps)} pairs) | {shares} |", flush=True)

    twins = dlib(variety.twins(model, arguments.pairs)["visible"])
    report("Two seeds under the same conditions", apart(twins[::2], twins[1::2]))
    noise, labels = (
        x[::2][: arguments.pairs // 4] for x in model.draw(None, None, 2 * arguments.pairs, 0)
    )
    for column, name in enumerate(model.attributes):
        if name != "Male":
            flipped = labels.copy()
            flipped[:, column] ^= 1
            others = dlib(model.render(noise, model.schema.encode(flipped))["visible"])
            report(f"{name} flipped", apart(twins[::2][: len(others)], others))

    sketches = [sketch(photo) for photo in photos]
    made = [model.edit(one, modality="sketch", aligned=True)["visible"] for one in sketches]
    grey = (resize(one, model.resolution).repeat(3, axis=-1) for one in sketches)
    print()
    for name, probes in (("A photo made from a sketch", made), ("The sketch itself", grey)):
        gaps = apart(dlib(probes)[:, None], real)
        ranks = (gaps < gaps.diagonal()[:, None]).sum(1)
        print(
            f"{name} finds the true photo among {len(real)}: first in {(ranks == 0).mean():.1%}, "
            f"among the first ten in {(ranks < 10).mean():.1%}."
        )


if __name__ == "__main__":
    main()
