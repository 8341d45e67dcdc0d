"""Which resolution each step trains at, and how far its newest block has faded in."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mmface_jax.data.domain import RESOLUTIONS
from mmface_jax.errors import UserError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stage:
    """The steps `start` up to but excluding `end`, of which the first `fade_steps` fade in.

    It is an argument of the compiled step, which so serves runs of any length.

    Attributes:
        cooling: The steps between which the learning rate falls to a tenth, where it stays.
    """

    resolution: int
    start: int
    end: int
    fade_steps: float = 0.0
    cooling: tuple[float, float] | None = None

    def pace(self, step: Any) -> Any:
        """What the learning rate is multiplied by. `step` is an array."""
        if not self.cooling:
            return np.float32(1)
        first, last = self.cooling
        return 1 - 0.9 * ((step - first) / (last - first)).clip(0, 1).astype(np.float32)

    def alpha(self, step: Any) -> Any:
        """The newest block's weight once `step` steps are done. `step` is an array."""
        left = (self.fade_steps - (step - self.start)) / (self.fade_steps + (self.fade_steps == 0))
        return 1 - left.clip(0, 1).astype(np.float32)


def stages(config: Mapping[str, Any]) -> tuple[Stage, ...]:
    """Shares `steps` among the resolutions in the proportions of `stage_weights`."""
    weights = {
        size: weight
        for size, weight in zip(RESOLUTIONS, config["stage_weights"], strict=True)
        if config["start_resolution"] <= size <= config["resolution"]
    }
    if config["steps"] < len(weights):
        raise UserError(f"steps is {config['steps']}, but each of {len(weights)} stages needs one.")
    shares = np.cumsum(list(weights.values())) / sum(weights.values())
    result: list[Stage] = []
    for index, (size, share) in enumerate(zip(weights, shares, strict=True)):
        start = result[-1].end if result else 0
        latest = config["steps"] - (len(weights) - 1 - index)
        end = int(np.clip(round(share * config["steps"]), start + 1, latest))
        result.append(Stage(size, start, end, config["fade"] * (end - start) if result else 0.0))
    start, end = result[-1].start, config["steps"]
    share = config.get("cooldown")
    cooling = (end - share * (end - start), end) if share else None
    end += sum(config["extensions"])
    result[-1] = dataclasses.replace(result[-1], end=end, cooling=cooling)
    return tuple(result)


def one_stage(resolution: int, steps: int, batch_size: int, seed: int = 0) -> dict[str, Any]:
    """The trainer's config for a network that neither grows nor is averaged."""
    return {
        "seed": seed, "steps": steps, "batch_size": batch_size, "average_decay": 0.0,
        "resolution": resolution, "start_resolution": resolution, "fade": 0, "extensions": (),
        "stage_weights": [1] * len(RESOLUTIONS), "log_every": 50, "checkpoint_every": 500,
    }  # fmt: skip


def milestones(config: Mapping[str, Any]) -> set[int]:
    """The steps at which a stage ends, or at which the run ended before it was extended."""
    endings = np.cumsum([config["steps"], *config["extensions"]]).tolist()
    return {*endings, *(stage.end for stage in stages(config))}


def stage_of(schedule: tuple[Stage, ...], step: int) -> Stage:
    """The stage whose networks the state has once `step` steps are done."""
    return next((stage for stage in schedule if step <= stage.end), schedule[-1])
