"""Small data sets and configs for tests."""

import sys

import numpy as np
from PIL import Image

import mmface_jax


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def shade(level, size=(16, 16)):
    """A flat colour whose red channel says which image it is."""
    return np.full((*size, 3), (level, 90, 200), np.uint8)


def toy_folder(folder, count=40):
    """Noise whose top half is bright when Smiling."""
    rng = np.random.default_rng(0)
    lines = ["file,Smiling,Male,age"]
    for i in range(count):
        pixels = rng.integers(20, 100, (16, 16, 3), dtype=np.uint8)
        pixels[:8] += np.uint8(140 * (i % 2))
        save(folder / "images" / f"{i:03d}.png", pixels)
        lines.append(f"images/{i:03d}.png,{i % 2},{i // 2 % 2},{(10, 25, 45)[i % 3]}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder


def mixed_folder(folder, count=240):
    """Images with hair at the top, a tone at the bottom, and a slope of light as the turn."""
    rng = np.random.default_rng(0)
    hairs = {"black": (0, 0, 0), "red": (250, 0, 0), "grey": (200, 200, 200)}
    lines = ["file,Smiling,Beard,hair,tone,head_turn,age,race,name"]
    for i in range(count):
        hair, tone, turn = [*hairs][i % 3], rng.random(), rng.uniform(-30, 10)
        pixels = np.empty((16, 16, 3), np.uint8)
        pixels[:6], pixels[10:] = hairs[hair], 255 * tone
        pixels[6:10] = 128 + np.linspace(-4, 4, 16)[:, None] * turn
        save(folder / f"{i}.png", pixels)
        beard = int(hair != "red" and i % 4 < 2)
        cells = i % 2, beard, hair, f"{tone:.3f}", f"{turn:.1f}", (25, 65)[i % 5 < 2], "ab"[i % 2]
        lines.append(",".join(map(str, (f"{i}.png", *cells, f"p{i % 4}"))))
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder


TINY = {
    "width": 0.01, "latent_size": 8, "batch_size": 4, "start_resolution": 4, "resolution": 8,
    "steps": 16, "stage_weights": (1,) * 7, "fade": 0.75, "penalty_every": 1, "log_every": 1,
    "checkpoint_every": 2, "sample_every": 100, "score.metric": "none", "data.align": "no",
    "method": "att2mface", "encoder_pairs": 0,
}  # fmt: skip


def tiny_config(data, base="custom", **changes):
    """Two stages of eight steps. Steps 8 to 14 fade in."""
    config = mmface_jax.load_config(base)
    config.update_from_flattened_dict({**TINY, "data.path": str(data), **changes})
    if config.method not in ("att2mface", "styled"):
        config.penalty_every = mmface_jax.load_config(base).penalty_every
    return config


def parsed(config):
    from mmface_jax.config.parse import flat
    from mmface_jax.methods.registry import parse_config
    from mmface_jax.pipeline.sizing import sized

    return parse_config(sized(flat(config.to_dict()), {}, {}))


def tiny_styled(data, **changes):
    sizes = {"start_resolution": 8, "resolution": 16}
    return tiny_config(data, **{"method": "styled", **sizes, **changes})


def random_batch(domain, size, count=4, seed=0):
    from mmface_jax.data.batch import Batch

    rng = np.random.default_rng(seed)
    highs = domain.schema.sizes
    shape = (count, size, size)
    return Batch(
        tuple(
            rng.integers(256, size=(*shape, m.channels), dtype=np.uint8) for m in domain.modalities
        ),
        rng.integers(-1, highs, (count, len(domain.modalities), len(highs)), dtype=np.int8),
        rng.integers(highs, size=(count, len(highs)), dtype=np.int8),
        rng.integers(2**32, size=(count, 2), dtype=np.uint32),
    )


def small_domain():
    from mmface_jax.data.conditions import AGE, Schema
    from mmface_jax.data.domain import Domain, Modality

    modalities = Modality("visible", 3), Modality("sketch", 1)
    return Domain(Schema(("Smiling", "Male"), (AGE,)), modalities)


def random_state(method, seed=0):
    """Much quicker than compiling the initialisers, and the biases are not zero."""
    import jax

    from mmface_jax.training.state import abstract_state

    rng = np.random.default_rng(seed)
    shapes = abstract_state(method)
    ones = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)

    def draw(x):
        values = rng.standard_normal(x.shape) if x.ndim > 1 else rng.uniform(0.1, 0.3, x.shape)
        return np.asarray(values, x.dtype)

    return ones._replace(networks=jax.tree.map(draw, shapes.networks))


def assert_same_ending(folder, reference):
    from mmface_jax.runs import history
    from mmface_jax.runs.run import Run

    ours, theirs = (Run(f).checkpoints.restore(16) for f in (folder, reference))
    assert {k: v.tobytes() for k, v in ours.items()} == {k: v.tobytes() for k, v in theirs.items()}
    logs = [
        [{**record, "seconds_per_step": 0} for record in history.read(Run(f).metrics)]
        for f in (folder, reference)
    ]
    assert logs[0] == logs[1]
    assert [record["step"] for record in logs[0]] == list(range(1, 17))


def score_by_pixels(patch):
    """Stands in for Inception, so that scoring is quick and needs no download."""
    from mmface_jax.evaluation.features import InceptionChoice

    def features(images):
        print("scored", len(images), file=sys.stderr, flush=True)
        return images[:, :2, :2, 0].reshape(len(images), -1).astype(np.float32)

    patch(InceptionChoice, "extractor", lambda _: features)
    patch(InceptionChoice, "digest", b"pixels")


SCORED = {"score.metric": "fid_75px", "score.every": 3, "score.samples": 10}


def soak_config(data):
    return tiny_config(data, steps=160, learning_rate=0.02, **SCORED)
