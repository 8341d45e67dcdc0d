"""The training loop: stage by stage, from the latest checkpoint to the end or a stop."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from mmface_jax.data.batch import Batch
from mmface_jax.errors import Diverged
from mmface_jax.methods.base import Method, Networks
from mmface_jax.runs import schedule
from mmface_jax.runs.run import Run
from mmface_jax.runs.schedule import Stage
from mmface_jax.training import hosts
from mmface_jax.training.devices import Devices
from mmface_jax.training.keeper import Keeper
from mmface_jax.training.meter import Meter
from mmface_jax.training.prefetch import prefetch
from mmface_jax.training.state import Arrays, TrainState, flatten, grow, outline, starting_arrays
from mmface_jax.training.step import compile_step

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Hook:
    """Looks at the state's arrays every so many steps and at each stage's end.

    What it returns is logged. A figure called "score" also saves a checkpoint, and the one with
    each stage's lowest score is kept. "score_name" must then say what was measured.
    """

    every: int
    look: Callable[[Arrays, Stage], Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Job:
    """What to train.

    Attributes:
        method: The method at a resolution.
        batch: Some rows of the batch for a step at a resolution.
        start: Weights to begin with, in place of random ones.
    """

    config: Mapping[str, Any]
    method: Callable[[int], Method]
    batch: Callable[[int, int, slice], Batch]
    hooks: Sequence[Hook] = ()
    start: Networks = dataclasses.field(default_factory=dict)


class Trainer:
    """Runs on every host. Only the leading one has the run, and the job's hooks and weights."""

    def __init__(
        self, job: Job, run: Run | None, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self.job, self.config, self.run, self.should_stop = job, job.config, run, should_stop
        self.devices = Devices(job.config["batch_size"])
        self.stages = schedule.stages(job.config)
        self.step: int = hosts.gather(run and max(run.checkpoints.steps(), default=0))[0]

    def train(self) -> TrainState:
        """Returns the state at the end of the run, or where it was asked to stop."""
        run = self.run
        with hosts.together():
            arrays = run.checkpoints.restore(self.step) if run and self.step else {}
        remaining = [stage for stage in self.stages if stage.end > self.step] or self.stages[-1:]
        with Keeper(run, self.config, self.step) if run else contextlib.nullcontext() as keeper:
            for stage in remaining:
                method = self.job.method(stage.resolution)
                arrays = {**starting_arrays(method, self.job.start), **arrays}
                state = grow(method, self.config["seed"], arrays) if run else outline(method)
                state = self._train_stage(method, stage, hosts.leaders_arrays(state), keeper)
                if self.step < stage.end or self.should_stop():
                    break
                arrays = jax.device_get(flatten(state))
        return state

    def _train_stage(
        self, method: Method, stage: Stage, state: TrainState, keeper: Keeper | None
    ) -> TrainState:
        def load(step: int) -> Batch:
            return self.devices.spread(self.job.batch(step, stage.resolution, self.devices.rows))

        take_step = compile_step(method, stage, self.config["average_decay"], self.devices)
        state = jax.device_put(state, self.devices.replicated, may_alias=False)
        batches, meter = prefetch(load, range(self.step, stage.end)), Meter()
        with contextlib.closing(batches), self._progress(stage) as bar:
            for batch in batches:
                state, terms = take_step(state, batch, self.step)
                self.step += 1
                meter.add(self.step, terms)
                bar.update()
                stopping = self.should_stop()
                self._after_step(state, stage, meter, keeper, stopping)
                if stopping:
                    break
        return state

    def _after_step(
        self, state: TrainState, stage: Stage, meter: Meter, keeper: Keeper | None, stopping: bool
    ) -> None:
        def due(every: int) -> bool:
            return self.step % every == 0 or self.step == stage.end

        hooks = [hook for hook in self.job.hooks if due(hook.every)]
        saving = stopping or due(self.config["checkpoint_every"])
        if not (hooks or saving or due(self.config["log_every"])):
            return
        figures: dict[str, Any] = {
            "step": self.step,
            "resolution": stage.resolution,
            **meter.means(),
            "alpha": float(stage.alpha(np.array(self.step))),
        }
        arrays = self._finite_arrays(state) if hooks or saving else {}
        if keeper:
            # Scoring can take minutes, which a process that was told to stop may not have.
            for hook in () if stopping and self.step < stage.end else hooks:
                figures.update(hook.look(arrays, stage))
            keeper.log(figures)
            if saving or "score" in figures:
                keeper.save(self.step, arrays)
            if self.step == stage.end and len(self.stages) > 1:
                size = stage.resolution
                log.info("Finished %d×%d at step %d.", size, size, self.step)
        meter.restart()

    def _finite_arrays(self, state: TrainState) -> Arrays:
        arrays = {name: np.array(array) for name, array in flatten(state).items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise Diverged(f"{name} was not finite at step {self.step}")
        return arrays

    def _progress(self, stage: Stage) -> tqdm:
        number = f"stage {self.stages.index(stage) + 1} of {len(self.stages)}"
        return tqdm(
            desc=f"{stage.resolution} px, {number}",
            initial=self.step - stage.start,
            total=stage.end - stage.start,
            bar_format="{l_bar}{bar}| {n}/{total} steps, {remaining} left in this stage",
            smoothing=0.02,
            disable=None if self.run else True,
            leave=False,
        )
