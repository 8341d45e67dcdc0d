"""Which resolution each step trains at, its fade-in weight, and its learning rate's scale."""

from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from mmface_jax.config.schema import RESOLUTIONS, TrainerConfig

if TYPE_CHECKING:
    import jax

Step = TypeVar("Step", np.ndarray, "jax.Array")


class Stage(NamedTuple):
    """The steps from `start` up to but excluding `end`, of which the first `fade_steps` fade in.

    It is an argument of the compiled step, so one program serves runs of any length.

    Attributes:
        cooldown: The steps between which the learning rate falls to a tenth, where it stays.
    """

    resolution: int
    start: int
    end: int
    fade_steps: float = 0.0
    cooldown: tuple[float, float] | None = None

    def lr_scale(self, step: Step) -> Step | float:
        """What the learning rate is multiplied by."""
        if not self.cooldown:
            return 1.0
        first, last = self.cooldown
        scale: Step = 1 - 0.9 * ((step - first) / (last - first)).clip(0, 1).astype(np.float32)
        return scale

    def alpha(self, step: Step) -> Step:
        """The newest block's fade-in weight once `step` steps are done."""
        left = (self.fade_steps - (step - self.start)) / (self.fade_steps + (self.fade_steps == 0))
        alpha: Step = 1 - left.clip(0, 1).astype(np.float32)
        return alpha


def stages(config: TrainerConfig) -> tuple[Stage, ...]:
    """Shares `steps` among the resolutions in the proportions of `stage_weights`."""
    weights = {
        size: weight
        for size, weight in zip(RESOLUTIONS, config.stage_weights, strict=True)
        if config.start_resolution <= size <= config.resolution
    }
    shares = np.cumsum(list(weights.values())) / sum(weights.values())
    result: list[Stage] = []
    for index, (size, share) in enumerate(zip(weights, shares, strict=True)):
        start = result[-1].end if result else 0
        latest = config.steps - (len(weights) - 1 - index)
        end = int(np.clip(round(share * config.steps), start + 1, latest))
        result.append(Stage(size, start, end, config.fade * (end - start) if result else 0.0))
    start, end = result[-1].start, config.steps
    cooldown = (end - config.cooldown * (end - start), end) if config.cooldown else None
    result[-1] = result[-1]._replace(end=end + sum(config.extensions), cooldown=cooldown)
    return tuple(result)


def steps_of_work(config: TrainerConfig, step: int) -> float:
    """The work that is left after `step`, in steps of the next one's cost.

    A step takes about twice as long with each doubling of the resolution.
    """
    left = [stage for stage in stages(config) if stage.end > step]
    return sum((s.end - max(s.start, step)) * s.resolution / left[0].resolution for s in left)


def milestones(config: TrainerConfig) -> set[int]:
    """The steps at which a stage ends, or at which the run ended before it was extended."""
    endings = np.cumsum([config.steps, *config.extensions]).tolist()
    return {*endings, *(stage.end for stage in stages(config))}


def stage_of(config: TrainerConfig, step: int) -> Stage:
    """The stage whose networks the state has once `step` steps are done."""
    schedule = stages(config)
    return next((stage for stage in schedule if step <= stage.end), schedule[-1])
