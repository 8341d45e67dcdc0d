"""Reads one column of a table as an attribute, an age, categories or a scale."""

import math
import re
import unicodedata

import numpy as np

from mmface_jax.config.names import fold
from mmface_jax.data.conditions import UNKNOWN, Group, Scale, age_group
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-"}
_YES = {"1", "yes", "y", "true", "t", "wahr", "vrai", "verdadero"}
_NO = {"0", "-1", "no", "n", "false", "f", "falsch", "faux", "falso"}
_GENDERS = {"male": 1, "m": 1, "man": 1, "female": 0, "f": 0, "woman": 0, "u": UNKNOWN}
GENDER = ("gender", "sex")
_MONTH = "jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
DATE = re.compile(rf"{_MONTH}|\d+([-/.])\d+\1\d+|\d+/\d+|^\d{{5}}$")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
MOST_VALUES = 24
_OUTLIERS = 0.005


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).casefold().replace("\u2212", "-").lstrip("'")
    if cell in _BLANK:
        return ""
    try:
        return f"{float(cell.replace(',', '.')) + 0:.12g}"
    except ValueError:
        return cell


class Column:
    """A column as its distinct values, so that each is parsed once however long the table."""

    def __init__(self, table: Table, heading: str) -> None:
        self.table, self.heading = table, heading
        codes: dict[str, int] = {}
        self.codes = np.array([codes.setdefault(c, len(codes)) for c in table.columns[heading]])
        self.cells = list(codes)
        self.values = [_clean(cell) for cell in self.cells]

    @property
    def numbers(self) -> set[str]:
        return {value for value in self.values if _NUMBER.fullmatch(value)}

    def share(self, values: set[str]) -> float:
        """The share of the filled cells that hold one of `values`."""
        return float(self._mask(values).sum() / max(1, (~self._mask({""})).sum()))

    def mapped(self, meanings: dict[str, int], cure: str) -> np.ndarray:
        self.refuse(set(self.values) - {"", *meanings}, cure)
        return np.array([meanings.get(v, UNKNOWN) for v in self.values], np.int8).take(self.codes)

    def refuse(self, values: set[str], cure: str) -> None:
        if values:
            rows = np.flatnonzero(self._mask(values)).tolist()
            example = self.cells[self.codes[rows[0]]]
            raise UserError(f"{self.table.where(rows)}: {self.heading} is '{example}'. {cure}")

    def _mask(self, values: set[str]) -> np.ndarray:
        return np.array([value in values for value in self.values]).take(self.codes)


def binary(column: Column) -> np.ndarray:
    if fold(column.heading) in GENDER:
        numbers = {value for value in column.values if value.lstrip("-").isdecimal()}
        column.refuse(
            numbers,
            "Data sets disagree on which number is male. Write M and F, or call the column "
            "Male and use 1 for male.",
        )
        return column.mapped(_GENDERS, "Write male, female, M or F, or leave the cell empty.")
    if {"0", "-1", "1"} <= set(column.values):
        column.refuse({"-1"}, "Beside 0 and 1, that could mean no or unknown. Write 0, or nothing.")
    meanings = {**dict.fromkeys(_YES, 1), **dict.fromkeys(_NO, 0)}
    if fold(column.heading) == "male":
        meanings.update(_GENDERS)
    return column.mapped(meanings, "Write 1 or 0, yes or no, or leave the cell empty.")


def ages(column: Column) -> np.ndarray:
    column.refuse(
        {value for value in column.values if DATE.search(value)},
        "A spreadsheet has turned an age range into a date. Format the column as text and "
        "enter the ranges again, or give ages in years.",
    )
    groups = {}
    for value in filter(None, column.values):
        try:
            groups[value] = age_group(value)
        except UserError:
            continue
    return column.mapped(groups, "Write years or a range such as 20-29, or leave the cell empty.")


def categories(name: str, column: Column) -> tuple[Group, np.ndarray]:
    # "none" is a natural category, as of glasses.
    cells = zip(column.values, column.cells, strict=True)
    values = [value or "none" * (fold(cell) == "none") for value, cell in cells]
    # A comma would split a request, and stray punctuation would make a second category.
    values = [" ".join(value.replace(",", " ").split()).strip(".;*\"'\0") for value in values]
    spelled = {fold(value): value for value in sorted(filter(None, values))}
    if len(spelled) > MOST_VALUES:
        raise UserError(
            f"The column '{name}' has {len(spelled)} different values, and a condition can have "
            f"{MOST_VALUES}. Merge some of them, or leave the column out."
        )
    group = Group(name, tuple(sorted(spelled.values())))
    labels = [group.label(value) if value else UNKNOWN for value in values]
    return group, np.array(labels, np.int8).take(column.codes)


def scale(name: str, column: Column) -> tuple[Scale, np.ndarray]:
    column.refuse(
        set(column.values) - column.numbers - {""}, "Write a number, or leave the cell empty."
    )
    values = np.array([float(value or "nan") for value in column.values]).take(column.codes)
    # A few wild values must not squeeze all the others into one level.
    low = np.nanquantile(values, _OUTLIERS, method="lower")
    high = np.nanquantile(values, 1 - _OUTLIERS, method="higher")
    # The ends are rounded outwards, so that similar data gets the same range.
    unit = 10.0 ** math.floor(math.log10((high - low) / 2 or 1))
    ends = math.floor(round(low / unit, 9)), math.ceil(round(high / unit, 9))
    reach = max(*map(abs, ends), 1)
    if ends[0] < 0 < ends[1] and Scale(name, -1, 1).is_sided:
        ends = -reach, reach
    low, high = (float(f"{end * unit:.12g}") for end in (ends[0], max(ends[1], ends[0] + 1)))
    return (result := Scale(name, low, high)), result.levels(values)


def looks_binary(column: Column) -> bool:
    """True even with a few stray cells, so that a typo is reported instead of ignored."""
    if fold(column.heading) in GENDER:
        return True
    if column.numbers - _YES - _NO:
        return column.share(_YES | _NO) >= 0.98
    extra = set(_GENDERS) if fold(column.heading) == "male" else set()
    return column.share(_YES | _NO | extra) >= 0.75


def looks_continuous(column: Column) -> bool:
    """True also for numbers such as (5) or 5%, which are then reported, not made categories."""
    return column.share({x for x in column.values if _NUMBER.fullmatch(x.strip("()%°-"))}) >= 0.75
