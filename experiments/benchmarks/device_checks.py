"""Checks that the default device computes what a CPU does, and that it resumes exactly."""

import tempfile
from pathlib import Path

import jax
import numpy as np

import mmface_jax
from experiments.benchmarks.bare_step import DOMAIN, noise_sampler
from experiments.benchmarks.speed_ours import noise_folder
from mmface_jax.methods.registry import build_method, parse_config
from mmface_jax.training.state import flatten, grow
from mmface_jax.training.step import gradients

_SIZE = 16
_TOLERANCES = {"float32": 0.01, "bfloat16": 0.3}  # A leaky ReLU's kink magnifies any rounding.


def step_error() -> dict[str, float | bool]:
    """By precision, the largest relative error of a network's gradient against a CPU's float32."""
    config = parse_config(mmface_jax.load_config("celeba_hq").to_dict() | {"width": 0.125})
    networks = jax.device_get(grow(build_method(config, DOMAIN, _SIZE), 0, {}).networks)
    batch = noise_sampler(DOMAIN, config.batch_size)(0, _SIZE)

    def slopes(dtype: str, device: jax.Device) -> list[np.ndarray]:
        updates = build_method(config, DOMAIN, _SIZE, dtype).updates
        every = jax.jit(lambda *a: [gradients(u.network, u.losses, *a)[0] for u in updates])
        with jax.default_matmul_precision("float32"):
            found = every(*jax.device_put((networks, batch, np.float32(0.5)), device))
        return [np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in found]

    exact, errors = slopes("float32", jax.devices("cpu")[0]), {}
    for dtype in _TOLERANCES:
        pairs = zip(slopes(dtype, jax.devices()[0]), exact, strict=True)
        errors[dtype] = max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)
    return {**errors, "passed": all(errors[k] < limit for k, limit in _TOLERANCES.items())}


def resumes_exactly() -> bool:
    """Whether a run that is stopped, which also regroups its steps, ends as an unbroken one."""
    with tempfile.TemporaryDirectory() as scratch:
        config = mmface_jax.load_config("base")
        config.update(
            width=0.03, resolution=8, steps=120, encoder_pairs=0, score={"metric": "none"}
        )
        config.data.update(path=noise_folder(Path(scratch, "faces"), 8), align="no")
        whole = mmface_jax.train(config, Path(scratch, "whole"))
        mmface_jax.train(config, Path(scratch, "broken"), overrides={"max_minutes": "1e-9"})
        broken = mmface_jax.train(config, Path(scratch, "broken"), overrides={"log_every": "7"})
    return all(map(np.array_equal, flatten(whole).values(), flatten(broken).values()))
