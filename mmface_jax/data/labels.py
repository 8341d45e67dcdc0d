"""Chooses a table's conditions, and turns its text into a schema and rows of labels."""

import re
from collections.abc import Sequence

import numpy as np

from mmface_jax.config.data import Options
from mmface_jax.config.names import fold, words
from mmface_jax.data.columns import (
    DATE,
    GENDER,
    MOST_VALUES,
    Column,
    ages,
    binary,
    categories,
    looks_binary,
    looks_continuous,
    scale,
)
from mmface_jax.data.conditions import AGE, UNKNOWN, Group, Scale, Schema, spellings
from mmface_jax.data.findings import Findings
from mmface_jax.errors import UserError
from mmface_jax.io.tables import Table

_AGE = ("age", "age_group", "age_range")
_LEAST_REPEATS = 5

# Columns with these words identify people, state their origin, or are a data set's bookkeeping.
_ORIGIN = {"race", "racial", "ethnic", "ethnicity", "nationality", "religion", "caste"}
_RESERVED = _ORIGIN | {
    "name", "firstname", "lastname", "surname", "username", "id", "uid", "person", "user", "owner",
    "author", "photographer", "country", "city", "origin", "note", "notes", "comment", "comments",
    "url", "path", "source", "dataset", "licence", "license", "date", "time", "session", "score",
    "confidence", "width", "height", "x", "y", "lat", "lon", "latitude", "longitude",
    "remark", "remarks", "description", "caption",
}  # fmt: skip
_PEOPLES = {"african", "asian", "caucasian", "european", "hispanic", "indian", "latino"}
_FULL_NAME = re.compile(r"[A-Z]\w+[ _,.]+[A-Z]\w+")


def _is_default(column: Column) -> bool:
    """Whether a column is a condition without being asked for."""
    if looks_binary(column):
        return fold(column.heading) not in _ORIGIN
    if words(column.heading) & _RESERVED:
        return False
    if looks_continuous(column):
        return any("." in number for number in column.numbers)  # Whole numbers may be codes.
    distinct = len(set(column.values) - {""})
    return (
        0 < distinct <= min(MOST_VALUES, len(column.codes) / _LEAST_REPEATS)
        and not any(words(cell) & _PEOPLES for cell in column.cells)
        and not all(_FULL_NAME.match(cell) for cell in column.cells if cell)
        and not any(DATE.match(value) and value[0].isdigit() for value in column.values)
    )


def _chosen_columns(table: Table, options: Options, free: Sequence[str]) -> dict[str, Column]:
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
            columns[heading if same else name] = Column(table, heading)
        return columns
    gender = None if table.find("Male") else table.find(*GENDER)
    every = {"Male" if heading == gender else heading: Column(table, heading) for heading in free}
    return {
        name: column
        for name, column in every.items()
        if column.heading == gender or (fold(name) not in GENDER and _is_default(column))
    }


def read_labels(
    table: Table, options: Options, reserved: Sequence[str], findings: Findings
) -> tuple[Schema, np.ndarray]:
    """Returns a table's schema and each row's labels. `reserved` columns are not labels."""
    age = table.find(*_AGE)
    free = [heading for heading in table.columns if heading not in (*reserved, age)]
    chosen = {
        name: column
        for name, column in _chosen_columns(table, options, free).items()
        if column.heading != age
    }
    used = {column.heading for column in chosen.values()}
    if not options.attributes and (ignored := [name for name in free if name not in used]):
        findings.notes.append(
            f"These columns are used only if --attributes lists them: {', '.join(ignored)}."
        )
    attributes, groups = {}, {}
    scales: dict[Scale, np.ndarray] = {}
    if age and options.age:
        groups[AGE] = ages(Column(table, age))
    for name, column in chosen.items():
        if looks_binary(column) or not any(column.values):
            attributes[name] = binary(column)
        elif looks_continuous(column):
            scales.update([scale(name, column)])
        else:
            groups.update([categories(name, column)])
    columns = [*attributes.values(), *groups.values(), *scales.values()]
    labels = np.array(columns, np.int8).reshape(len(columns), len(table)).T
    return Schema(tuple(attributes), tuple(groups), tuple(scales)), labels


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
        elif isinstance(kind := schema.kinds[schema.column(name)], Group) and kind != AGE:
            counts = np.bincount(column[column != UNKNOWN], minlength=len(kind.values))
            if rare := [kind.values[i] for i in np.flatnonzero(counts < _LEAST_REPEATS)]:
                findings.notes.append(
                    f"These values of {name} are too rare to learn, and may be typing errors: "
                    f"{', '.join(rare)}."
                )
    if constant:
        findings.notes.append(
            f"These never vary where they are known, and are left out: {', '.join(constant)}."
        )
    if len(constant) == len(schema.fields):
        findings.notes.append(
            "No CSV, TSV or xlsx table gives labels, so the model will have no conditions."
        )
    return schema.keeping(set(schema.fields) - set(constant))
