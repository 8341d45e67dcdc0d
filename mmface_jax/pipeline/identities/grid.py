"""The conditions under which every person is shown."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from mmface_jax.config.names import listed
from mmface_jax.data.conditions import AGE, UNKNOWN, Value
from mmface_jax.errors import UserError
from mmface_jax.inference.generator import Attributes
from mmface_jax.inference.model import Model

Vary = str | Sequence[str] | Mapping[str, Sequence[Value]] | None
"""Such as ["age=25,45,65", "Smiling"] or {"age": [25, 45, 65], "Smiling": [False, True]}."""

MAX_CELLS = 256
_PLAIN_CELLS = 4
_SCALE_QUANTILES = (0.1, 0.5, 0.9)


def build_grid(model: Model, vary: Vary, attributes: Attributes) -> np.ndarray:
    """A row of labels for each of a person's faces, unknown wherever the person decides.

    The first row, the reference, has the middle value of each varied condition, so that no face
    is further from it than it must be.
    """
    shared, axes = model.request(attributes, None), {}
    for name, values in _wishes(vary):
        column = model.schema.column(name)
        if column in axes or shared[column] != UNKNOWN:
            raise UserError(f"'{name}' is given twice. Give it once, in --vary or in --attributes.")
        axes[column] = _labels(model, column, values) if values else _usual_labels(model, column)
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise UserError(
            f"--vary makes {count} combinations, and the most is {MAX_CELLS}. Give fewer values."
        )
    cells = [*itertools.product(*axes.values())]
    middle = tuple(labels[(len(labels) - 1) // 2] for labels in axes.values())
    grid = np.tile(shared, (count, 1))
    grid[:, [*axes]] = sorted(cells, key=lambda cell: cell != middle)
    for row in grid:
        model.file.pool.require(row)
    return grid if count > 1 else grid.repeat(_PLAIN_CELLS, axis=0)


def draw_labels(model: Model, grid: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Completes the grid for one person, with labels that suit every row and stay the same."""
    pool = model.file.pool
    person = functools.reduce(pool.adapt, grid, pool.complete(rng, grid[0]))
    return np.where(grid == UNKNOWN, person, grid)


def _wishes(vary: Vary) -> list[tuple[str, Sequence[Value]]]:
    if isinstance(vary, Mapping):
        return [(name, np.ravel(values).tolist()) for name, values in vary.items()]
    parts = (text.partition("=") for text in ([vary] if isinstance(vary, str) else vary or ()))
    return [(name.strip(), listed(values)) for name, _, values in parts]


def _labels(model: Model, column: int, values: Sequence[Value]) -> list[int]:
    name, labels = model.schema.fields[column], dict[int, Value]()
    for value in values:
        wish = (None, value) if model.schema.kinds[column] == AGE else (f"{name}={value}", None)
        if (label := int(model.request(*wish)[column])) in labels:
            raise UserError(
                f"To this model, {labels[label]} and {value} are both "
                f"'{model.schema.phrase(column, label)}'. Keep one of them in --vary."
            )
        labels[label] = value
    return [*labels]


def _usual_labels(model: Model, column: int) -> list[int]:
    """Every label that the model was trained on, or of a scale a low, a middle and a high one."""
    if model.schema.fields[column] not in model.scales:
        return [*map(int, model.file.trained_values(column))]
    levels = model.file.pool.draw(np.random.default_rng(0), 1000)[:, column]
    return [*map(int, np.unique(np.quantile(levels, _SCALE_QUANTILES, method="nearest")))]
