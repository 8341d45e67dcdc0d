"""A stage's compiled programs, each of which takes one step or several per dispatch.

An accelerator finishes a small step faster than Python can dispatch the next. So the stage's
images are kept on the device where they fit, the host sends only which rows to take, and one
program loops over a group of steps. The loop's length is an argument, so every step runs the same
code, and the result does not depend on how the steps are grouped.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from mmface_jax.config.schema import TrainerConfig
from mmface_jax.data.batch import Batch
from mmface_jax.data.sampler import Sampler
from mmface_jax.methods.base import Method
from mmface_jax.nn import runtime
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.devices import Devices
from mmface_jax.training.packing import Packed, pack
from mmface_jax.training.state import TrainState, abstract_state
from mmface_jax.training.step import Metrics, due_periods, train_step

GROUP = 32
_MEMORY_SHARE = 0.25  # Of a device's memory, the most that a stage's images may take.


def group_size(image_bytes: int) -> int:
    """The most steps per dispatch. A CPU reports no memory, and gains nothing from groups."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return GROUP if image_bytes <= _MEMORY_SHARE * memory else 1


class StagePrograms:
    """Starts compiling on `compiler` at once, and reads no images until it is used."""

    def __init__(
        self, method: Method, stage: Stage, config: TrainerConfig, sampler: Sampler,
        devices: Devices, compiler: Executor,
    ) -> None:  # fmt: skip
        self.method, self.stage, self._sampler, self._devices = method, stage, sampler, devices
        self._step = functools.partial(train_step, method, config.average_decay)
        size = stage.resolution
        self._shapes = [(len(p), size, size, p.modality.channels) for p in sampler.parts]
        self.capacity = group_size(sum(map(math.prod, self._shapes)))
        self._timing = jax.tree.map(lambda x: np.asarray(x, jnp.result_type(x)), stage)
        self._cycle = math.lcm(*due_periods(method, 0))
        self._due = [due_periods(method, phase) for phase in range(self._cycle)]
        steps = range(stage.start, min(stage.end, stage.start + self._cycle))
        kinds = dict.fromkeys(map(self._due_at, steps))
        self._programs = {due: compiler.submit(self._compile, due) for due in kinds}

    def wait(self) -> None:
        """Returns once the programs are compiled."""
        for program in self._programs.values():
            program.result()

    def groups(self, first: int, intervals: Sequence[int]) -> Iterator[range]:
        """The steps from `first` on, in groups that end at every multiple of the `intervals`."""
        start = first
        for step in range(first + 1, self.stage.end + 1):
            is_full = step - start == self.capacity or self._due_at(step) != self._due_at(start)
            if is_full or step == self.stage.end or any(step % every == 0 for every in intervals):
                yield range(start, step)
                start = step

    def load(self, steps: range) -> Batch:
        """Puts a group's batches on the devices. Each host reads only its own rows."""
        rows = self._devices.rows
        if self.capacity == 1:
            return self._devices.spread(self._sampler(steps.start, self.stage.resolution, rows))
        batches = [self._sampler.choose(step, rows) for step in steps]
        batches += batches[-1:] * (self.capacity - len(steps))
        return cast(Batch, self._devices.spread(jax.tree.map(lambda *x: np.stack(x, 1), *batches)))

    def __call__(self, state: TrainState, batch: Batch, steps: range) -> tuple[TrainState, Metrics]:
        """Consumes the state. Each metric has a value for each step, and then padding."""
        program = self._programs[self._due_at(steps.start)].result()
        timing, pixels = self._constants
        return cast(
            tuple[TrainState, Metrics], program(state, batch, timing, pixels, self._count(steps))
        )

    @functools.cached_property
    def _constants(self) -> tuple[Stage, list[np.ndarray]]:
        parts = self._sampler.parts if self.capacity > 1 else ()
        pixels = [part.images(self.stage.resolution) for part in parts]
        return self._devices.replicate((self._timing, pixels))

    def _count(self, steps: range) -> np.ndarray | None:
        return (
            self._devices.replicate(np.array(len(steps), np.int32)) if self.capacity > 1 else None
        )

    def _due_at(self, step: int) -> frozenset[int]:
        return self._due[step % self._cycle]

    def _compile(self, due: frozenset[int]) -> jax.stages.Compiled:
        def train_steps(
            state: TrainState, batches: Batch, stage: Stage, pixels: list[jax.Array], count: int
        ) -> tuple[TrainState, Metrics]:
            if self.capacity == 1:
                state, metrics = self._step(stage, state, batches, due)
                return state, {name: value[None] for name, value in metrics.items()}
            packed, unpack = pack(state)

            @functools.partial(jax.jit, inline=True)  # It is traced once, for both uses below.
            def take(index: jax.Array, packed: Packed) -> tuple[Packed, Metrics]:
                batch = jax.tree.map(lambda x: x[:, index], batches)
                batch = batch._replace(images=tuple(map(_gather, pixels, batch.images)))
                state, metrics = self._step(stage, unpack(packed), batch, due)
                return pack(state)[0], metrics

            def body(index: jax.Array, carry: tuple[Packed, jax.Array]) -> tuple[Packed, jax.Array]:
                packed, metrics = take(index, carry[0])
                return packed, carry[1].at[index].set(jnp.stack([*metrics.values()]))

            first = jnp.int32(0)
            names = jax.eval_shape(take, first, packed)[1]
            start = packed, jnp.zeros((self.capacity, len(names)))
            packed, table = jax.lax.fori_loop(first, count, body, start)
            return unpack(packed), dict(zip(names, table.T, strict=True))

        inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._example())
        whole, split = self._devices.replicated, self._devices.split
        jitted = runtime.jit(
            train_steps, donate_argnums=0, in_shardings=(whole, split, whole, whole, whole),
            out_shardings=whole,
        )  # fmt: skip
        return cast(jax.stages.Wrapped, jitted).lower(*inputs).compile()

    def _example(self) -> tuple[object, ...]:
        """Arguments with the program's shapes and types."""
        state, batch = abstract_state(self.method), self._sampler.choose(0)
        if self.capacity == 1:
            images = (_pixels((self._sampler.batch_size, *shape[1:])) for shape in self._shapes)
            return state, (batch._replace(images=tuple(images))), self._timing, [], None
        batches = jax.tree.map(lambda x: np.stack([x] * self.capacity, 1), batch)
        return state, batches, self._timing, [*map(_pixels, self._shapes)], np.zeros((), np.int32)


def _pixels(shape: tuple[int, ...]) -> jax.Array:
    return cast(jax.Array, jax.ShapeDtypeStruct(shape, jnp.uint8))


def _gather(pixels: jax.Array, codes: jax.Array) -> jax.Array:
    """The images that `Sampler.choose` stands codes in for."""
    images = pixels[codes // 2]
    return jnp.where((codes % 2 == 1)[:, None, None, None], images[:, :, ::-1], images)
