"""The config keys that all methods share, as frozen dataclasses.

`configs/base.py` explains each key and gives its recommended value. The defaults here serve runs
and exports that are older than a key, so a default must keep the behaviour from before its key.
"""

import dataclasses
import math
from typing import Annotated, Literal

from mmface_jax.config.data import Options
from mmface_jax.errors import UserError

RESOLUTIONS = (4, 8, 16, 32, 64, 128, 256)


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Annotates a number that lies from 0 to `most`. With `positive`, 0 is refused too."""

    positive: bool = False
    most: float = math.inf


ARCHITECTURE = "architecture"
"""Annotates a key that shapes the generator. Fine-tuning takes such keys from the model."""

Count = Annotated[int, Bounds(positive=True)]
Natural = Annotated[int, Bounds()]
Positive = Annotated[float, Bounds(positive=True)]
Weight = Annotated[float, Bounds()]
Share = Annotated[float, Bounds(most=1)]


@dataclasses.dataclass(frozen=True)
class DataConfig(Options):
    path: str = ""
    help: str = ""

    @property
    def options(self) -> Options:
        return Options(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Options)})


@dataclasses.dataclass(frozen=True)
class ScoreConfig:
    metric: Literal["auto", "fid", "fid_75px", "none"] = "auto"
    every: Count = 10_000
    samples: Count = 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """What the training loop reads, whether it trains a GAN, an encoder or a classifier."""

    seed: Annotated[int, Bounds(most=2**32 - 1)] = 0
    start_resolution: int = 4
    resolution: int = 256
    steps: Annotated[int, Bounds(positive=True, most=10**9)] = 728_000
    extensions: tuple[Count, ...] = ()
    cooldown: Share = 0.0
    batch_size: Count = 16
    average_decay: Share = 0.999
    log_every: Count = 100
    checkpoint_every: Count = 2000
    stage_weights: tuple[Positive, ...] = (48, 96, 96, 96, 96, 96, 200)
    fade: Share = 0.2

    def __post_init__(self) -> None:
        for key in ("resolution", "start_resolution"):
            if (size := getattr(self, key)) not in RESOLUTIONS:
                sizes = ", ".join(map(str, RESOLUTIONS))
                raise UserError(f"{key} is {size}, but must be one of {sizes}.")
        if self.start_resolution > self.resolution:
            raise UserError(
                f"start_resolution ({self.start_resolution}) must not exceed "
                f"resolution ({self.resolution}). Lower it too."
            )
        if len(self.stage_weights) != len(RESOLUTIONS):
            raise UserError("stage_weights must have a number for each size from 4 to 256.")
        if self.steps < (stages := (self.resolution // self.start_resolution).bit_length()):
            raise UserError(f"steps is {self.steps}, but each of {stages} stages needs one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GanConfig(TrainerConfig):
    """The keys of any generative method. A method adds its own in a subclass.

    Attributes:
        method_source: For a user's method, the identifier of the config file that registers it.
    """

    name: str = "base"
    method: str = "att2mface"
    method_source: str = ""
    data: DataConfig = DataConfig()
    score: ScoreConfig = ScoreConfig()
    width: Annotated[float, Bounds(positive=True, most=8), ARCHITECTURE] = 1.0
    latent_size: Annotated[Count, ARCHITECTURE] = 512
    learning_rate: Positive = 1e-3
    flip: bool = False
    balance: Share = 0.0
    critic_head_start: Natural = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    encoder_pairs: Natural = 100_000
    encoder_ratio: Weight = 0.0
    sample_every: Count = 2000
    max_minutes: Weight = 0.0


def single_stage(resolution: int, steps: int, batch_size: int, seed: int = 0) -> TrainerConfig:
    """The config for a network that does not grow and needs no EMA of its weights."""
    return TrainerConfig(
        seed=seed, steps=steps, batch_size=batch_size, average_decay=0.0,
        resolution=resolution, start_resolution=resolution, log_every=50, checkpoint_every=500,
    )  # fmt: skip
