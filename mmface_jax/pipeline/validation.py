"""Refusing a config that cannot train, before any time is spent on it."""

from collections.abc import Iterable, Mapping
from typing import Any

from mmface_jax.data.domain import RESOLUTIONS
from mmface_jax.errors import UserError
from mmface_jax.methods import METHODS
from mmface_jax.methods.att2mface.losses import ADVERSARIAL
from mmface_jax.nn.activation import NORMALISATIONS
from mmface_jax.pipeline.config import flat
from mmface_jax.runs import schedule
from mmface_jax.training.devices import Devices

_CHOICES: dict[str, tuple[Any, ...]] = {
    "method": tuple(METHODS),
    "resolution": RESOLUTIONS,
    "start_resolution": RESOLUTIONS,
    "generator_norm": NORMALISATIONS,
    "critic_norm": NORMALISATIONS,
    "loss": tuple(ADVERSARIAL),
    "penalty": ("gp", "r1"),
    "score.metric": ("auto", "fid", "fid_75px", "none"),
    "precision": ("auto", "float32", "bfloat16"),
}
_POSITIVE = (
    "width",
    "batch_size",
    "steps",
    "latent_size",
    "learning_rate",
    "penalty_every",
    "wide_boost",
    "checkpoint_every",
    "log_every",
    "sample_every",
    "score.every",
    "score.samples",
)
_AT_MOST = {
    "seed": 2**32 - 1,
    "steps": 10**9,
    "width": 8,
    "fade": 1,
    "balance": 1,
    "cooldown": 1,
    "average_decay": 1,
}


def validate(config: Mapping[str, Any]) -> None:
    values = flat(config)
    for key, value in values.items():
        if key in _CHOICES and value not in _CHOICES[key]:
            choices = ", ".join(map(str, _CHOICES[key]))
            raise UserError(f"{key} is {value!r}, but must be one of {choices}.")
        if key in _POSITIVE and not value > 0:
            raise UserError(f"{key} is {value}, but must be more than 0.")
        if isinstance(value, (int, float)) and value < 0:
            raise UserError(f"{key} is {value}, but must not be negative.")
        if key in _AT_MOST and value > _AT_MOST[key]:
            raise UserError(f"{key} is {value}, but must be at most {_AT_MOST[key]}.")
    if config["start_resolution"] > config["resolution"]:
        raise UserError(
            f"start_resolution ({config['start_resolution']}) must not exceed "
            f"resolution ({config['resolution']}). Lower it too."
        )
    name, method = config["method"], METHODS[config["method"]]
    if config["start_resolution"] not in method.sizes:
        raise UserError(f"The {name} method needs a start_resolution of {method.sizes[0]} or more.")
    if config["start_resolution"] < config["resolution"] and not method.grows:
        raise UserError(
            f"The {name} method does not grow. Set start_resolution to {config['resolution']} too."
        )
    if len(config["stage_weights"]) != len(RESOLUTIONS) or min(config["stage_weights"]) <= 0:
        raise UserError("stage_weights must have a positive number for each size from 4 to 256.")
    if not all(isinstance(steps, int) and steps > 0 for steps in config["extensions"]):
        raise UserError("A run is extended by a positive number of steps, with --extend.")
    schedule.stages(config)
    Devices(config["batch_size"])


def require_effect(keys: Iterable[str], name: str) -> None:
    """Refuses to set a key that only other methods read."""
    for key in keys:
        readers = [other for other, method in METHODS.items() if key in method.own_keys]
        if readers and name not in readers:
            raise UserError(
                f"The {name} method does not use {key}, which is for {', '.join(readers)}. "
                "Leave it out."
            )
