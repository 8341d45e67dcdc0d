"""The training loop: stage by stage, from the latest checkpoint to the end or a stop."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import cast

import jax
import numpy as np
from tqdm import tqdm

from mmface_jax.config.schema import TrainerConfig
from mmface_jax.data.sampler import Sampler
from mmface_jax.errors import Diverged
from mmface_jax.methods.base import Method, Networks
from mmface_jax.runs import schedule
from mmface_jax.runs.checkpoints import Arrays
from mmface_jax.runs.history import Record
from mmface_jax.runs.recorder import Recorder
from mmface_jax.runs.run import Run
from mmface_jax.runs.schedule import Stage
from mmface_jax.training import hosts
from mmface_jax.training.devices import Devices
from mmface_jax.training.meter import Meter
from mmface_jax.training.prefetch import prefetch
from mmface_jax.training.programs import StagePrograms
from mmface_jax.training.state import TrainState, abstract_state, flatten, grow, starting_arrays

log = logging.getLogger(__name__)

# Marks the record of a step whose hooks were put off by a stop. The resume runs them.
_DEFERRED = "hooks_deferred"


@dataclasses.dataclass(frozen=True)
class Hook:
    """A function of the state that every host calls at an interval and at each stage's end.

    What it returns is logged. A figure called "score" also saves a checkpoint, and the one with
    each stage's lowest score is kept. "score_name" must then say what was measured.
    """

    every: int
    call: Callable[[Arrays], Mapping[str, float | str]]


@dataclasses.dataclass(frozen=True)
class Job:
    """What to train.

    Attributes:
        method: Builds the method at a resolution.
        start: Variables to begin with in place of random ones. Later ones take precedence.
    """

    config: TrainerConfig
    method: Callable[[int], Method]
    sampler: Sampler
    hooks: Sequence[Hook] = ()
    start: Sequence[Networks] = ()


class Trainer:
    """Runs on every host. Only host 0 has the run and the job's starting variables."""

    def __init__(
        self, job: Job, run: Run | None, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self.job, self.config, self.run, self.should_stop = job, job.config, run, should_stop
        self.devices = Devices(job.config.batch_size)
        self.stages = schedule.stages(job.config)
        self.step = hosts.gather(max(run.checkpoints.steps(), default=0) if run else 0)[0]
        self.stopped, self._forecast_for = False, 0
        self._compiled_at: Future[int] | None = None
        self._recorder: Recorder | None = None

    def train(self) -> TrainState:
        """Returns the state at the end of the run, or where it was asked to stop."""
        with contextlib.ExitStack() as stack:
            with hosts.together():
                arrays = self.run.checkpoints.restore(self.step) if self.run and self.step else {}
                if self.run:
                    self._recorder = stack.enter_context(Recorder(self.run, self.config, self.step))
            stage = schedule.stage_of(self.config, self.step)
            state = self._grown(stage, arrays)
            self._run_deferred_hooks(state, stage)

            compiler = ThreadPoolExecutor(1)
            stack.callback(compiler.shutdown, wait=False, cancel_futures=True)
            shared = self.config, self.job.sampler, self.devices, compiler
            remaining = [stage for stage in self.stages if stage.end > self.step]
            every = (StagePrograms(self.job.method(s.resolution), s, *shared) for s in remaining)
            # Looking one stage ahead starts that stage's compiling in the background.
            for programs, _ in itertools.pairwise(itertools.chain(every, [None])):
                if not programs or self.stopped:
                    break
                if programs.stage != stage:
                    state = self._grown(stage := programs.stage, _on_host(state))
                self._compiled_at = compiler.submit(lambda: self.step)
                state = self._train_stage(programs, state)
        return state

    def _grown(self, stage: Stage, arrays: Arrays) -> TrainState:
        method = self.job.method(stage.resolution)
        for networks in reversed(self.job.start):
            arrays = starting_arrays(method, networks) | arrays
        state = grow(method, self.config.seed, arrays) if self.run else abstract_state(method)
        state = hosts.broadcast(state)
        return cast(TrainState, jax.device_put(state, self.devices.replicated, may_alias=False))

    def _train_stage(self, programs: StagePrograms, state: TrainState) -> TrainState:
        stage, config = programs.stage, self.config
        intervals = config.log_every, config.checkpoint_every, *(h.every for h in self.job.hooks)
        with self._progress(stage) as bar:
            with hosts.together():  # Compiling and downloading take longer on some hosts.
                programs.load(range(self.step, self.step + 1))
                programs.wait()
            bar.set_postfix_str("")
            batches, meter = prefetch(programs.load, programs.groups(self.step, intervals)), Meter()
            with contextlib.closing(batches):
                for steps, batch in batches:
                    state, metrics = programs(state, batch, steps)
                    self.step = steps.stop
                    meter.add(steps, metrics)
                    bar.update(len(steps))
                    self.stopped = self.should_stop()
                    if self.stopped or self._is_due(stage, *intervals):
                        self._record(state, stage, meter)
                    if self.stopped:
                        break
        if self.run and self.step == stage.end and len(self.stages) > 1:
            log.info("Finished %d×%d at step %d.", stage.resolution, stage.resolution, self.step)
        return state

    def _is_due(self, stage: Stage, *intervals: int) -> bool:
        return self.step == stage.end or any(self.step % every == 0 for every in intervals)

    def _record(self, state: TrainState, stage: Stage, meter: Meter) -> None:
        record: Record = {
            "step": self.step,
            "resolution": stage.resolution,
            **meter.means(),
            "alpha": float(stage.alpha(np.array(self.step))),
        }
        if self.run and self._forecast_for != stage.resolution and self.step < stage.end:
            self._forecast(stage, float(record["seconds_per_step"]))
        has_hooks = any(self._is_due(stage, hook.every) for hook in self.job.hooks)
        saving = self.stopped or self._is_due(stage, self.config.checkpoint_every)
        arrays = self._finite(_on_host(state)) if has_hooks or saving else {}
        with hosts.together():
            if has_hooks:  # Scoring can take minutes, which a process that must stop may not have.
                record |= {_DEFERRED: 1} if self.stopped else self._hook_figures(arrays, stage)
            if self._recorder:
                self._recorder.log(record)
                if saving or "score" in record:
                    self._recorder.save(self.step, arrays)
        meter.restart()

    def _forecast(self, stage: Stage, seconds_per_step: float) -> None:
        # Steps that shared the CPU with the next stage's compiling would be misleadingly slow.
        quiet, since = self._compiled_at, self.step - self.config.log_every
        if stage != self.stages[-1] and not (quiet and quiet.done() and quiet.result() <= since):
            return
        self._forecast_for = stage.resolution
        minutes = round(seconds_per_step * schedule.steps_of_work(self.config, self.step) / 60)
        if minutes > 1 and not self.stopped:
            how = "about" if stage == self.stages[-1] else "very roughly"
            left = f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
            log.info("The remaining steps will take %s %s.", how, left)

    def _run_deferred_hooks(self, state: TrainState, stage: Stage) -> None:
        last = {**r[-1]} if self._recorder and (r := self._recorder.records) else {}
        if hosts.gather(last.pop(_DEFERRED, False) and last["step"] == self.step)[0]:
            with hosts.together():
                last |= self._hook_figures(_on_host(state), stage)
                if self._recorder:
                    self._recorder.log(last)

    def _hook_figures(self, arrays: Arrays, stage: Stage) -> Record:
        due = (hook for hook in self.job.hooks if self._is_due(stage, hook.every))
        return {name: value for hook in due for name, value in hook.call(arrays).items()}

    def _finite(self, arrays: Arrays) -> Arrays:
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise Diverged(f"{name} was not finite at step {self.step}")
        return arrays

    def _progress(self, stage: Stage) -> "tqdm[None]":
        number = f"stage {self.stages.index(stage) + 1} of {len(self.stages)}"
        return tqdm(
            desc=f"{stage.resolution} px, {number}",
            initial=self.step - stage.start,
            total=stage.end - stage.start,
            postfix="compiling",
            bar_format="{l_bar}{bar}| {n}/{total} steps, {remaining} left in this stage{postfix}",
            smoothing=0.02,
            disable=None if self.run else True,
            leave=False,
        )


def _on_host(state: TrainState) -> Arrays:
    """A copy, since the next step overwrites the device's buffers."""
    return {name: np.array(array) for name, array in flatten(state).items()}
