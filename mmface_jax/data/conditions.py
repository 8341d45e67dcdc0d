"""The conditions of a model: binary attributes, categorical groups and continuous scales.

Labels are int8 rows with one column per field: 0 or 1 for an attribute, the value's index for a
group, a level from 0 to `TOP` for a scale, and `UNKNOWN` where there is no label.
"""

import bisect
import dataclasses
import math
import re
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from mmface_jax.config.names import fold, listed, words
from mmface_jax.errors import UserError

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")

Value = bool | float | str

UNKNOWN = -1
TOP = 100
MAX_AGE = 120
_AGE_STARTS = (0, 19, 30, 40, 50, 60)
_ANSWERS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}
_SIDED = {"yaw", "roll", "turn"}
_SYNONYMS = (("Mouth_Open", "Mouth_Slightly_Open"), ("Male", "gender", "sex"))


def spellings(name: str) -> tuple[str, ...]:
    """Returns `name`, followed by the other names that data sets give the same attribute."""
    return (name, *next((names for names in _SYNONYMS if fold(name) in map(fold, names)), ()))


@dataclasses.dataclass(frozen=True)
class Group:
    """A categorical label, which takes exactly one of several values."""

    name: str
    values: tuple[str, ...]

    def label(self, value: Value) -> int:
        if self == AGE:
            return age_group(value, exact=True)
        if (key := fold(str(value))) not in (keys := [*map(fold, self.values)]):
            raise UserError(
                f"Write {self.name}=VALUE, with one of these values: {', '.join(self.values)}."
            )
        return keys.index(key)

    def value(self, label: int) -> str:
        return self.values[label]


@dataclasses.dataclass(frozen=True)
class Scale:
    """A continuous label, which is stored as one of the levels from `low` to `high`."""

    name: str
    low: float
    high: float

    @property
    def is_sided(self) -> bool:
        """Whether a mirror changes its sign, as it does a head's turn."""
        return bool(_SIDED & words(self.name)) and self.low == -self.high

    def levels(self, values: np.ndarray) -> np.ndarray:
        """The nearest level of each value. NaN is unknown."""
        levels = np.rint(TOP * (values - self.low) / (self.high - self.low)).clip(0, TOP)
        return np.asarray(np.nan_to_num(levels, nan=UNKNOWN), np.int8)

    def label(self, value: Value) -> int:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not self.low <= number <= self.high:
            raise UserError(f"Write {self.name}=NUMBER, from {self.low:g} to {self.high:g}.")
        return int(self.levels(np.array(number)))

    def value(self, label: int) -> float:
        return float(f"{(self.low * (TOP - int(label)) + self.high * int(label)) / TOP:.9g}")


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
    scales: tuple[Scale, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        groups = (Group(group["name"], tuple(group["values"])) for group in stored["groups"])
        scales = (Scale(**scale) for scale in stored.get("scales", ()))
        return cls(tuple(stored["attributes"]), tuple(groups), tuple(scales))

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.attributes, *(kind.name for kind in self.kinds if kind))

    @property
    def kinds(self) -> tuple[Group | Scale | None, ...]:
        """Each column's group or scale, or None for an attribute."""
        return (*(None for _ in self.attributes), *self.groups, *self.scales)

    @property
    def sided(self) -> np.ndarray:
        """A mask of the columns whose sign a mirror changes."""
        return np.array([isinstance(kind, Scale) and kind.is_sided for kind in self.kinds], bool)

    @property
    def sizes(self) -> list[int]:
        """How many labels each column can hold."""
        groups = [len(group.values) for group in self.groups]
        return [2] * len(self.attributes) + groups + [TOP + 1] * len(self.scales)

    @property
    def spans(self) -> list[slice]:
        """Where each column lies in an encoded condition, or in a classifier's outputs."""
        widths = [len(kind.values) if isinstance(kind, Group) else 1 for kind in self.kinds]
        return [slice(sum(widths[:i]), sum(widths[: i + 1])) for i in range(len(widths))]

    @property
    def width(self) -> int:
        """The length of an encoded condition."""
        return max((span.stop for span in self.spans), default=0)

    @property
    def option(self) -> str:
        """The `data.attributes` that chooses these fields. Age has an option of its own."""
        return ",".join(name for name in self.fields if name != AGE.name) or "none"

    def keeping(self, names: Container[str]) -> "Schema":
        return Schema(
            tuple(name for name in self.attributes if name in names),
            tuple(group for group in self.groups if group.name in names),
            tuple(scale for scale in self.scales if scale.name in names),
        )

    def encode(self, labels: Array) -> Array:
        """Encodes complete labels: attributes as ±1, groups one-hot, and scales from -1 to 1.

        Takes and returns either NumPy or JAX arrays.
        """
        xp = labels.__array_namespace__()
        count = len(self.attributes)
        parts = [2 * labels[..., :count] - 1]
        for column, group in enumerate(self.groups, count):
            parts.append(labels[..., column, None] == xp.arange(len(group.values)))
        parts.append(labels[..., count + len(self.groups) :] / (TOP / 2) - 1)
        encoded: Array = xp.concat([part.astype(xp.float32) for part in parts], axis=-1)
        return encoded

    def ordered(self, conditions: Array) -> Array:
        """Converts the one-hot age of encoded conditions to a thermometer code.

        Neighbouring ages then share most of their code, so a rare age learns from the others.
        """
        matrix = np.eye(self.width, dtype=np.float32)
        if AGE in self.groups:
            span, size = self.spans[self.kinds.index(AGE)], len(AGE.values)
            matrix[span, span] = (np.tri(size, k=-1) - np.tri(size).T) / 2
        code: Array = conditions @ matrix
        return code

    def mirrored(self, labels: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The labels that images have once the rows in the mask `which` are mirrored."""
        return np.where(which[:, None] & self.sided & (labels != UNKNOWN), TOP - labels, labels)

    def converted(self, labels: np.ndarray, source: "Schema") -> np.ndarray:
        """Takes this schema's fields from labels whose values or ranges may be another's."""
        result = np.empty((len(labels), len(self.fields)), np.int8)
        for column, (name, kind) in enumerate(zip(self.fields, self.kinds, strict=True)):
            given = source.kinds[place := source.column(name)]
            if kind == given:
                result[:, column] = labels[:, place]
                continue
            if isinstance(kind, Group) and isinstance(given, Group):
                known = {fold(value): label for label, value in enumerate(kind.values)}
                table = [known.get(fold(value), UNKNOWN) for value in given.values]
            elif isinstance(kind, Scale) and isinstance(given, Scale):
                table = [*kind.levels(np.linspace(given.low, given.high, TOP + 1))]
            else:
                raise UserError(f"The data's '{name}' holds other kinds of value than the model's.")
            result[:, column] = np.take([*table, UNKNOWN], labels[:, place])
        return result

    def column(self, name: str) -> int:
        """The column of the field called `name`, in any letter case or by a synonym."""
        fields = [fold(field) for field in self.fields]
        for spelling in map(fold, spellings(name)):
            if spelling in fields:
                return fields.index(spelling)
        known = ", ".join(self.fields) or "none"
        raise UserError(f"There is no '{name}' condition. The conditions are: {known}.")

    def request(
        self, attributes: Mapping[str, Value] | str | None, age: float | str | None = None
    ) -> np.ndarray:
        """A row of labels from a mapping, or from text such as "Male, no Beard, hair=grey"."""
        if isinstance(attributes, str):
            wishes = [*map(self._wish, listed(attributes))]
        elif isinstance(attributes, Mapping | None):
            wishes = list((attributes or {}).items())
        else:
            raise UserError('Give attributes as {"Smiling": True} or as "Smiling, no Beard".')
        row = np.full(len(self.fields), UNKNOWN, np.int8)
        for name, value in wishes:
            kind = self.kinds[column := self.column(name)]
            if kind == AGE:
                raise UserError(f"'{name}' is not an attribute. Give it as the age.")
            if not kind and value not in (True, False):
                raise UserError(f"'{name}' must be True or False, not {value!r}.")
            label = kind.label(value) if kind else int(value)
            if row[column] not in (UNKNOWN, label):
                both = " and ".join(self.phrase(column, x) for x in (row[column], label))
                raise UserError(f"Nobody has both {both}. Keep one.")
            row[column] = label
        if age is not None:
            row[self.column(AGE.name)] = AGE.label(age)
        return row

    def describe(self, row: np.ndarray) -> dict[str, float | str]:
        """Returns a complete row of labels as a mapping from each field's name."""
        cells = zip(self.fields, self.kinds, row.tolist(), strict=True)
        return {name: kind.value(label) if kind else label for name, kind, label in cells}

    def phrase(self, column: int, label: int) -> str:
        """One label as a request words it."""
        name, kind = self.fields[column], self.kinds[column]
        return f"{name}={kind.value(label)}" if kind else name if label else f"no {name}"

    def _wish(self, text: str) -> tuple[str, Value]:
        # A name wins over any other reading, because CelebA has an attribute called No_Beard.
        if fold(text) in map(fold, self.attributes):
            return text, True
        if "=" in text:
            name, value = map(str.strip, text.split("=", 1))
            if self.kinds[self.column(name)]:
                return name, value
            return name, _ANSWERS.get(value.lower(), value)
        negation = re.fullmatch(r"(?:no|not|without)[\s_-]+(.+)", text, re.IGNORECASE)
        return (negation[1], False) if negation else (text, True)
