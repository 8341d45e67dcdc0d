"""The conditions of a model: binary attributes, and categorical groups such as age.

Labels are int8 rows with one column per field: 0 or 1 for an attribute, the value's index for a
group, and `UNKNOWN` where there is no label.
"""

import bisect
import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from mmface_jax.config.names import fold
from mmface_jax.errors import UserError

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")

UNKNOWN = -1
MAX_AGE = 120
_AGE_STARTS = (0, 19, 30, 40, 50, 60)
_SYNONYMS = (("Mouth_Open", "Mouth_Slightly_Open"), ("Male", "gender", "sex"))


def spellings(name: str) -> tuple[str, ...]:
    """Returns `name`, followed by the other names that data sets give the same attribute."""
    return (name, *next((names for names in _SYNONYMS if fold(name) in map(fold, names)), ()))


@dataclasses.dataclass(frozen=True)
class Group:
    """A label that takes exactly one of several values."""

    name: str
    values: tuple[str, ...]


AGE = Group("age", ("0-18", "19-29", "30-39", "40-49", "50-59", "60+"))
AGE_MIDDLES = (10, 24, 35, 45, 55, 68)


def age_group(age: float | str, exact: bool = False) -> int:
    """The index in `AGE` of an age in years, or of the middle of a range such as "10-19".

    With `exact`, a range must lie within one group.
    """
    number = r"(\d+(?:[.,]\d+)?)"
    match = re.fullmatch(
        rf"(?:more than |over )?{number}\s*(?:\+|(?:[-\u2013]|to)\s*{number})?",
        str(age).strip().lower(),
    )
    ends = [float(end.replace(",", ".")) for end in match.groups() if end] if match else []
    if not ends or ends != sorted(ends) or ends[-1] > MAX_AGE:
        raise UserError(
            f"'{age}' is not an age. Give years from 0 to {MAX_AGE}, or one of "
            f"{', '.join(AGE.values)}."
        )
    if exact and len({bisect.bisect_right(_AGE_STARTS, end) for end in ends}) > 1:
        raise UserError(f"'{age}' spans several age groups. They are: {', '.join(AGE.values)}.")
    return bisect.bisect_right(_AGE_STARTS, sum(ends) / len(ends)) - 1


@dataclasses.dataclass(frozen=True)
class Schema:
    """The fields that a data set is labelled with and that a model is conditioned on."""

    attributes: tuple[str, ...] = ()
    groups: tuple[Group, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        groups = (Group(group["name"], tuple(group["values"])) for group in stored["groups"])
        return cls(tuple(stored["attributes"]), tuple(groups))

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.attributes, *(group.name for group in self.groups))

    @property
    def width(self) -> int:
        """The length of an encoded condition."""
        return len(self.attributes) + sum(len(group.values) for group in self.groups)

    def encode(self, labels: Array) -> Array:
        """Encodes complete labels for a generator: attributes as ±1, then each group one-hot.

        Takes and returns either NumPy or JAX arrays.
        """
        xp = labels.__array_namespace__()
        count = len(self.attributes)
        parts = [2 * labels[..., :count] - 1]
        for column, group in enumerate(self.groups, count):
            parts.append(labels[..., column, None] == xp.arange(len(group.values)))
        encoded: Array = xp.concat([part.astype(xp.float32) for part in parts], axis=-1)
        return encoded

    def ordered(self, conditions: Array) -> Array:
        """Converts each one-hot group of encoded conditions to a thermometer code.

        Neighbouring ages then share most of their code, so a rare age learns from the others.
        """
        count = len(self.attributes)
        matrix = np.eye(self.width, dtype=np.float32)
        for group in self.groups:
            size = len(group.values)
            steps = np.tri(size, k=-1) - np.tri(size).T
            matrix[count : count + size, count : count + size] = steps / 2
            count += size
        code: Array = conditions @ matrix
        return code

    def column(self, name: str) -> int:
        """The column of the field called `name`, in any letter case or by a synonym."""
        fields = [fold(field) for field in self.fields]
        for spelling in map(fold, spellings(name)):
            if spelling in fields:
                return fields.index(spelling)
        known = ", ".join(self.attributes) or "none"
        raise UserError(f"There is no '{name}' condition. The attributes are: {known}.")

    def request(
        self, attributes: Mapping[str, bool] | str | None, age: float | str | None = None
    ) -> np.ndarray:
        """A row of labels from a mapping, or from text such as "Male, no Eyeglasses"."""
        if isinstance(attributes, str):
            wishes = [self._wish(part.strip()) for part in attributes.split(",") if part.strip()]
        elif isinstance(attributes, Mapping | None):
            wishes = list((attributes or {}).items())
        else:
            raise UserError('Give attributes as {"Smiling": True} or as "Smiling, no Beard".')
        row = np.full(len(self.fields), UNKNOWN, np.int8)
        for name, value in wishes:
            column = self.column(name)
            if column >= len(self.attributes):
                raise UserError(f"'{name}' is not a yes-or-no attribute. Give it as the age.")
            if value not in (True, False):
                raise UserError(f"'{name}' must be True or False, not {value!r}.")
            if row[column] not in (UNKNOWN, value):
                raise UserError(f"'{name}' is asked for both with and without. Keep one.")
            row[column] = value
        if age is not None:
            row[self.column(AGE.name)] = age_group(age, exact=True)
        return row

    def describe(self, row: np.ndarray) -> dict[str, int | str]:
        """Returns a complete row of labels as a mapping from each field's name."""
        count = len(self.attributes)
        named: dict[str, int | str] = dict(zip(self.attributes, row[:count].tolist(), strict=True))
        for group, value in zip(self.groups, row[count:], strict=True):
            named[group.name] = group.values[value]
        return named

    def _wish(self, text: str) -> tuple[str, bool]:
        # A name wins over a negation, because CelebA has an attribute called No_Beard.
        negation = re.fullmatch(r"(?:no|not|without)[\s_-]+(.+)", text, re.IGNORECASE)
        if negation and fold(text) not in map(fold, self.attributes):
            return negation[1], False
        return text, True


class LabelPool:
    """The distinct rows of a set of labels, each with the number of images that have it."""

    def __init__(self, rows: np.ndarray, counts: np.ndarray) -> None:
        self.rows, self.counts = rows, counts
        self._known = rows != UNKNOWN
        self._totals = np.cumsum(counts)
        self._exact = {row.tobytes(): i for i, row in enumerate(rows)} if self._known.all() else {}
        self._nearest = functools.lru_cache(1024)(self._search)

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        return cls(*np.unique(labels, axis=0, return_counts=True))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws complete rows of labels, in proportion to their frequency in the data."""
        rows: np.ndarray = self.rows[_weighted(self._totals, rng.random(count))]
        for index in np.flatnonzero((rows == UNKNOWN).any(1)):
            rows[index] = self.complete(rng, rows[index])
        return rows

    def match(self, rng: np.random.Generator, wanted: np.ndarray) -> int:
        """The index of one of the rows that contradict `wanted` least, drawn by frequency."""
        key = wanted.tobytes()
        if key in self._exact:
            return self._exact[key]
        candidates = self._nearest(key)
        return int(candidates[_weighted(self.counts[candidates].cumsum(), rng.random())])

    def complete(self, rng: np.random.Generator, wanted: np.ndarray) -> np.ndarray:
        """Fills the unknown fields of `wanted` from the rows that agree with the rest.

        Each field has its own random number, so changing one field rarely changes the others.
        """
        row, chances = wanted.copy(), rng.random(len(wanted))
        candidates = self._nearest(row.tobytes())
        for column in np.flatnonzero(wanted == UNKNOWN):
            if not self._known[candidates, column].any():
                candidates = self._nearest(row.tobytes(), int(column))
            values, known = self.rows[candidates, column], self._known[candidates, column]
            totals = np.bincount(values[known], self.counts[candidates[known]]).cumsum()
            row[column] = _weighted(totals, chances[column])
            candidates = candidates[(values == row[column]) | ~known]
        return row

    def _search(self, key: bytes, knowing: int | None = None) -> np.ndarray:
        wanted = np.frombuffer(key, np.int8)
        conflicts = ((self.rows != wanted) & self._known & (wanted != UNKNOWN)).sum(1)
        if knowing is not None:
            conflicts[~self._known[:, knowing]] = len(wanted) + 1
        return np.flatnonzero(conflicts == conflicts.min())


def _weighted(totals: np.ndarray, chance: float | np.ndarray) -> np.ndarray:
    """Turns uniform numbers into indices, given the running totals of their weights."""
    return np.asarray(totals.searchsorted(chance * totals[-1], side="right"))
