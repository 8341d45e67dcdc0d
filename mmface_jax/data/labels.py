"""Turning a table's text into a schema and rows of labels."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mmface_jax.config.data import Options
from mmface_jax.config.names import fold
from mmface_jax.data.conditions import AGE, UNKNOWN, Schema, age_group, spellings
from mmface_jax.data.findings import Findings
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

_BLANK = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-"}
_YES = {"1", "yes", "y", "true", "t", "wahr", "vrai", "verdadero"}
_NO = {"0", "-1", "no", "n", "false", "f", "falsch", "faux", "falso"}
_GENDERS = {"male": 1, "m": 1, "man": 1, "female": 0, "f": 0, "woman": 0, "u": UNKNOWN}
_GENDER = ("gender", "sex")
_AGE = ("age", "age_group", "age_range")
_MONTH = "jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_DATE = re.compile(rf"{_MONTH}|\d+([-/.])\d+\1\d+|\d+/\d+|^\d{{5}}$")


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).casefold().replace("\u2212", "-").lstrip("'")
    if cell in _BLANK:
        return ""
    try:
        return f"{float(cell.replace(',', '.')) + 0:g}"
    except ValueError:
        return cell


class _Column:
    """A column as its distinct values, so that each is parsed once however long the table."""

    def __init__(self, table: Table, heading: str) -> None:
        self.table, self.heading = table, heading
        codes: dict[str, int] = {}
        self.codes = np.array([codes.setdefault(c, len(codes)) for c in table.columns[heading]])
        self.cells = list(codes)
        self.values = [_clean(cell) for cell in self.cells]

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


def _binary(column: _Column) -> np.ndarray:
    if fold(column.heading) in _GENDER:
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


def _ages(column: _Column) -> np.ndarray:
    column.refuse(
        {value for value in column.values if _DATE.search(value)},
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


def _looks_binary(column: _Column) -> bool:
    """True even with a few stray cells, so that a typo is reported instead of ignored."""
    if any(value.isdecimal() and int(value) > 1 for value in column.values):
        return column.share(_YES | _NO) >= 0.98
    extra = set(_GENDERS) if fold(column.heading) == "male" else set()
    return column.share(_YES | _NO | extra) >= 0.75


def _attribute_columns(table: Table, options: Options, free: Sequence[str]) -> dict[str, _Column]:
    if (names := options.chosen_attributes) is not None:
        columns = {}
        for name in names:
            heading = table.find(*spellings(name))
            if heading is None:
                has = (
                    f"Its columns are: {', '.join(free)}."
                    if free
                    else ("Give a table with --config.data.labels (--labels).")
                )
                raise UserError(f"The data has no column called '{name}'. {has}")
            same = fold(heading) == fold(name)
            columns[heading if same else name] = _Column(table, heading)
        return columns
    gender = None if table.find("Male") else table.find(*_GENDER)
    every = {"Male" if heading == gender else heading: _Column(table, heading) for heading in free}
    return {
        name: column
        for name, column in every.items()
        if column.heading == gender or (fold(name) not in _GENDER and _looks_binary(column))
    }


def read_labels(
    table: Table, options: Options, reserved: Sequence[str], findings: Findings
) -> tuple[Schema, np.ndarray]:
    """Returns a table's schema and each row's labels. `reserved` columns are not labels."""
    age = table.find(*_AGE)
    free = [heading for heading in table.columns if heading not in (*reserved, age)]
    attributes = {
        name: column
        for name, column in _attribute_columns(table, options, free).items()
        if column.heading != age
    }
    used = {column.heading for column in attributes.values()}
    if not options.attributes and (ignored := [name for name in free if name not in used]):
        findings.notes.append(
            f"These columns are not yes-or-no, and are ignored: {', '.join(ignored)}."
        )
    columns = [_binary(column) for column in attributes.values()]
    groups = (AGE,) if age and options.age else ()
    if age and groups:
        columns.append(_ages(_Column(table, age)))
    labels = np.array(columns, np.int8).reshape(len(columns), len(table)).T
    return Schema(tuple(attributes), groups), labels


def varying(schema: Schema, labels: np.ndarray, findings: Findings) -> Schema:
    """Returns the schema without its constant fields, which are noted in `findings`."""
    constant = []
    for name, column in zip(schema.fields, labels.T, strict=True):
        if len(set(np.unique(column)) - {UNKNOWN}) < 2:
            constant.append(name)
        elif name == AGE.name and (
            empty := [v for i, v in enumerate(AGE.values) if i not in column]
        ):
            findings.notes.append(f"No training face is aged {', '.join(empty)}.")
    if constant:
        findings.notes.append(
            f"These never vary where they are known, and are left out: {', '.join(constant)}."
        )
    if len(constant) == len(schema.fields):
        findings.notes.append(
            "No CSV, TSV or xlsx table gives labels, so the model will have no conditions."
        )
    return Schema(
        tuple(name for name in schema.attributes if name not in constant),
        tuple(group for group in schema.groups if group.name not in constant),
    )
