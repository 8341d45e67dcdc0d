"""Times the paper's training step beside the PyTorch baseline, and prints the table for the docs.

    python experiments/step_speed.py                 # the three CPU settings
    python experiments/step_speed.py 128:1 256:1     # any others, as SIZE:WIDTH

Both sides take one critic update with the gradient penalty and one generator update, on 16 images
in each of two colour modalities. Ours also does the drift term, the averaged generator and the
fade-in. Each figure is the median of three timings after a warm-up, in a process of its own.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

BATCH = 16
# The baseline gets the allocator settings that `mmface_jax.runtime` gives us.
ALLOCATOR = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**31 - 1),
    "MALLOC_TRIM_THRESHOLD_": str(2**62),
}


def ours(size: int, width: float, steps: int) -> float:
    import jax

    import mmface_jax
    from mmface_jax import runtime
    from mmface_jax.conditions import Schema
    from mmface_jax.data.batch import Batch
    from mmface_jax.domain import Domain, Modality
    from mmface_jax.methods import Att2MFace
    from mmface_jax.training.devices import Devices, compute_dtype
    from mmface_jax.training.schedule import Stage
    from mmface_jax.training.state import grow
    from mmface_jax.training.step import compile_step

    runtime.configure()
    config = mmface_jax.load_config("base")
    config.width = width
    domain = Domain(Schema(tuple("abcde")), (Modality("first", 3), Modality("second", 3)))
    method, devices = (
        Att2MFace(config, domain, size, compute_dtype("auto")),
        Devices(BATCH, jax.devices()[:1]),
    )
    step = compile_step(method, Stage(size, 0, 1000, 1.0), config.average_decay, devices)
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(BATCH, 2, 5), dtype=np.int8)
    images = tuple(rng.integers(256, size=(2, BATCH, size, size, 3), dtype=np.uint8))
    keys = rng.integers(2**32, size=(BATCH, 2), dtype=np.uint32)
    batch = jax.device_put(Batch(images, labels, labels[:, 0], keys), devices.split)
    state = jax.device_put(grow(method, 0, {}), devices.replicated, may_alias=False)
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        for index in range(steps):
            state, _ = step(state, batch, index)
        jax.block_until_ready(state)
        seconds.append((time.perf_counter() - start) / steps)
    return statistics.median(seconds[3:])


def baseline(size: int, width: float, steps: int, dtype: str) -> float:
    flags = f"--resolution={size}", f"--width={width}", f"--steps={steps}", f"--dtype={dtype}"
    command = [sys.executable, Path(__file__).with_name("att2mface_torch.py"), *flags]
    outputs = (
        subprocess.check_output(command, env={**os.environ, **env}) for env in ({}, ALLOCATOR)
    )
    return min(json.loads(output)["seconds_per_step"] for output in outputs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("settings", nargs="*", default=["16:1", "32:0.25", "64:0.25"])
    parser.add_argument("--steps", type=int, default=3, help="per timing; use 100 on a GPU")
    arguments = parser.parse_args()
    times = "Ours, s | PyTorch float32, s | PyTorch bfloat16, s"
    print(f"| Size, width | {times} | Against float32 | Against bfloat16 |\n{'|---' * 6}|")
    for setting in arguments.settings:
        size, width = setting.split(":")
        work = int(size), float(width), arguments.steps
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            mine = pool.apply(ours, work)
        full, half = (baseline(*work, dtype) for dtype in ("float32", "bfloat16"))
        cells = f"{mine:.3g} | {full:.3g} | {half:.3g} | {full / mine:.2f}× | {half / mine:.2f}×"
        print(f"| {size} px, {width} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
