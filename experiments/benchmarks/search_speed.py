"""Times the identity search on 16 faces, beside PyTorch with SciPy's L-BFGS-B.

    python -m experiments.benchmarks.search_speed fairface

Both start from the encoder's guesses. PyTorch's time is that of the first iteration at which its
mean objective is as low as ours ends, searching the faces one by one or as one joint problem.
"""

import argparse
import functools
import time
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import Bounds, OptimizeResult, minimize

import mmface_jax
from experiments.benchmarks import search_torch
from experiments.bundled.aging import rows_of
from mmface_jax.inference import inversion
from mmface_jax.inference.portrait import Portrait, read
from mmface_jax.inference.projector import SEARCHES, Projector

COUNT = 16
OBJECTIVE, ITERATIONS = SEARCHES["identity"]
PATIENCE = 3 * ITERATIONS // 2


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("faces", type=Path)
    mmface_jax.keep_freed_memory()
    folder, model = parser.parse_args().faces, mmface_jax.load()
    projector = Projector(model)
    files = [folder / row["file"] for row in rows_of(folder / "test.csv")[:COUNT]]
    portraits = [Portrait.whole(read(path), projector.template) for path in files]
    guesses = projector.invert(portraits, [model.request(None, None)] * COUNT, "encoder")
    starts, embeddings, labels = (
        np.stack([getattr(guess, key) for guess in guesses])
        for key in ("latent", "embedding", "labels")
    )
    conditions = model.schema.encode(labels)
    targets = inversion.Target(
        np.stack([projector.face(p) for p in portraits]), embeddings, conditions
    )
    search = functools.partial(
        projector.programs.search, OBJECTIVE, model.variables, projector.sface
    )
    at_start = np.asarray(search(targets, starts, 0).value)
    began = time.perf_counter()
    goal = float(search(targets, starts, ITERATIONS).value.mean())
    ours = (time.perf_counter() - began) / COUNT
    print(f"Ours: {ours:.3f} s per face, from {at_start.mean():.3f} to {goal:.3f}.")

    paint = search_torch.generator(model)
    embed = search_torch.recogniser(projector.template, model.resolution)
    codes = search_torch.tensor(model.file.config["label_scale"] * model.schema.ordered(conditions))

    def cost(flat: np.ndarray, which: slice) -> tuple[float, np.ndarray]:
        latent = search_torch.tensor(flat.reshape(-1, starts.shape[1])).requires_grad_()
        value = (
            (embed(paint(latent, codes[which])) - torch.tensor(embeddings[which])).square().sum()
        )
        value.backward()
        return value.item(), latent.grad.double().numpy().ravel()

    def trace(which: slice) -> np.ndarray:
        """Seconds and the objective after each iteration."""
        log, began = [], time.perf_counter()

        def note(intermediate_result: OptimizeResult) -> None:
            log.append((time.perf_counter() - began, intermediate_result.fun))

        limits = Bounds(-inversion.BOUND, inversion.BOUND)
        options = {
            "jac": True,
            "bounds": limits,
            "callback": note,
            "options": {"maxiter": PATIENCE},
        }
        minimize(cost, starts[which].ravel(), (which,), "L-BFGS-B", **options)
        return np.array(log + log[-1:] * (PATIENCE - len(log)))

    np.testing.assert_allclose(cost(starts.clip(-3, 3), slice(None))[0], at_start.sum(), rtol=1e-2)
    ways = {"one by one": [slice(i, i + 1) for i in range(COUNT)], "jointly": [slice(None)]}
    for name, parts in ways.items():
        cost(starts[parts[0]], parts[0])
        seconds, values = sum(map(trace, parts)).T / COUNT
        stop = np.argmax(values <= goal) if values[-1] <= goal else -1
        print(
            f"PyTorch, {name}: {seconds[stop]:.3f} s per face to {values[stop]:.3f}, "
            f"{seconds[stop] / ours:.2f} times ours."
        )


if __name__ == "__main__":
    main()
