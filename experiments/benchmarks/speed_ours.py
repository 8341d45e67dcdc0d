"""Our side of `speed.py`. Each function runs in a process of its own."""

import hashlib
import itertools
import statistics
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mmface_jax
from experiments.benchmarks.bare_step import DOMAIN, bare_steps, step_seconds
from experiments.benchmarks.timing import median_seconds
from mmface_jax import Model
from mmface_jax.config import parse
from mmface_jax.data.pool import LabelPool
from mmface_jax.inference.outputs import write_faces
from mmface_jax.io import images, tables
from mmface_jax.methods.att2mface import Att2MFace
from mmface_jax.methods.att2mface.networks import CHANNELS
from mmface_jax.methods.registry import parse_config
from mmface_jax.nn import runtime
from mmface_jax.nn.variables import to_arrays
from mmface_jax.runs import history
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.training.devices import compute_dtype
from mmface_jax.training.state import abstract_state, grow

_WINDOWS = 9

mmface_jax.keep_freed_memory()


def _config(size: int, width: float) -> Any:
    config = mmface_jax.load_config("base")
    config.update(width=width, resolution=size, start_resolution=max(4, size // 2))
    return config


def _parsed(size: int, width: float, **changes: Any) -> Any:
    return parse_config(_config(size, width).to_dict() | changes)


def machine() -> dict[str, Any]:
    """What the device is, and its ceilings in operations and bytes a second."""
    dtype, size = compute_dtype("auto"), 2048 if jax.default_backend() == "cpu" else 8192
    square, long = jnp.ones((size, size), dtype), jnp.ones(2**27)
    product, stream = runtime.jit(lambda x: x @ x), runtime.jit(lambda x: x + 1)
    return {
        "device": jax.devices()[0].device_kind,
        "dtype": dtype,
        "operations": 2 * size**3 / median_seconds(lambda: product(square).block_until_ready(), 1),
        "bytes": 2 * long.nbytes / median_seconds(lambda: stream(long).block_until_ready(), 1),
    }


def work(size: int, width: float) -> dict[str, int]:
    """A step's operations and bytes, counting only Table I's convolutions and the optimiser.

    A pass over a layer reads one array and writes another. The critic's layers take 3 passes on
    reals and fakes, 6 on the penalty's images and 2 for the generator, whose own take 1 and 3.
    """
    method = Att2MFace(_parsed(size, width), DOMAIN, size)
    channels = {s: method.generator.scaled(CHANNELS, s) for s in CHANNELS if s <= size}
    batch, per_number = method.config.batch_size, jnp.dtype(compute_dtype("auto")).itemsize
    generator, critic = 4 * batch, (2 * 3 + 6 + 2) * len(DOMAIN.names) * batch
    layers = [(generator + critic, 4, channels[4], channels[4])]
    for small, large in itertools.pairwise(channels):
        layers += [
            (generator + critic, large, channels[s], channels[large]) for s in (small, large)
        ]
    weights = sum(x.size for x in jax.tree.leaves(abstract_state(method).networks))
    return {
        "operations": sum(passes * s * s * 18 * a * b for passes, s, a, b in layers),
        "bytes": sum(passes * s * s * (a + b) * per_number for passes, s, a, b in layers)
        + 5 * 4 * weights,
        "weights": weights,
    }


def step(size: int, width: float, seconds: float) -> float:
    return step_seconds(_parsed(size, width), DOMAIN, size, seconds)


def digest(size: int, width: float) -> str:
    """Of the weights after some steps."""
    _, state = next(bare_steps(_parsed(size, width), DOMAIN, size))
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(state))).hexdigest()


def training(size: int, width: float, seconds: float) -> dict[str, float]:
    """The bare step, the same in `train`, and the pause for a sample grid and a checkpoint."""
    config, before = _config(size, width), step(size, width, seconds)
    window = max(2, round(seconds / 3 / before))
    with tempfile.TemporaryDirectory() as scratch:
        run, first = Path(scratch, "run"), int(size > 4)  # One step is the stage before's.
        config.data.update(
            path=noise_folder(Path(scratch, "faces"), size), align="no", test_fraction=0.0
        )
        config.update(steps=_WINDOWS * window, log_every=window, encoder_pairs=0)
        config.update(sample_every=3 * window, checkpoint_every=3 * window)
        config.stage_weights = tuple(1e9 if s == size else 1 for s in CHANNELS)
        config.score.metric = "none"
        mmface_jax.train(config, run)
        times = [
            record["seconds_per_step"] for record in history.read(run / "metrics.jsonl")[first:]
        ]
        grids = [path.stat().st_mtime for path in sorted(run.glob("samples/*"))]
    usual = statistics.median(times[1:])
    return {
        "bare": (before + step(size, width, seconds)) / 2,
        "step": usual,
        "pause": grids[-1] - grids[-2] - 3 * window * usual,
    }


def noise_folder(folder: Path, size: int) -> str:
    rng, rows = np.random.default_rng(0), []
    folder.mkdir()
    for index, name in itertools.product(range(128), DOMAIN.names):
        picture = rng.integers(256, size=(max(size, 16), max(size, 16), 3), dtype=np.uint8)
        images.save_png(picture, folder / f"{name}{index}.png")
        labels = {key: index >> bit & 1 for bit, key in enumerate(DOMAIN.schema.attributes)}
        rows.append({"file": f"{name}{index}.png", "modality": name, **labels})
    tables.write_csv(folder / "labels.csv", rows)
    return str(folder)


def generation(size: int, width: float, count: int, seconds: float) -> float:
    config, pool = (
        _parsed(size, width, start_resolution=size),
        LabelPool.of(DOMAIN.schema, np.ones((1, 5), "i1")),
    )
    arrays = to_arrays(grow(Att2MFace(config, DOMAIN, size), 0, {}).ema)
    model = Model(ModelFile(parse.flat(config), DOMAIN, pool, 0, size, 1.0, arrays))
    noise, labels = model.draw(None, None, count, 0)
    return median_seconds(lambda: model.render(noise, model.schema.encode(labels)), seconds)


def writing(count: int) -> dict[str, float]:
    """The bundled model's faces, in memory and as files."""
    model = mmface_jax.load()
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(index)) for index in itertools.count())
        return {
            "memory": median_seconds(lambda: model.generate(count=count), 0),
            "files": median_seconds(lambda: write_faces(model, next(folders), count), 0),
        }
