"""Reading label tables (CSV, TSV and xlsx), and writing CSV files."""

import contextlib
import csv
import dataclasses
import io
import itertools
import math
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import charset_normalizer

from mmface_jax.config.names import fold
from mmface_jax.errors import UserError
from mmface_jax.io import files
from mmface_jax.io.archives import check_archive

SUFFIXES = (".csv", ".tsv", ".xlsx")
_HEADER_WITHIN = 50
# In order of preference. One accent is too little evidence to choose among more code pages.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]

Rows = Iterator[tuple[int, list[str]]]


@dataclasses.dataclass
class Table:
    """Columns of text. `places` has each row's file name and line number, for messages."""

    columns: dict[str, list[str]]
    places: list[tuple[str, int]]

    @classmethod
    def of(
        cls, name: str, header: Sequence[str], rows: Iterable[tuple[int, Sequence[str]]]
    ) -> Self:
        """Builds a table from numbered rows. A short row's last cells are empty."""
        for first, second in itertools.combinations(filter(None, header), 2):
            if fold(first) == fold(second):
                raise UserError(f"{name} has two columns called '{first}'. Rename or remove one.")
        places, kept = [], []
        for line, row in rows:
            if any(row[len(header) :]):
                raise UserError(
                    f"{name}, line {line}, has {len(row)} cells under {len(header)} headings. "
                    "Put quotes around any cell that holds the separator."
                )
            places.append((name, line))
            kept.append([*map(sys.intern, row), *[""] * (len(header) - len(row))])
        columns = {key: [row[i] for row in kept] for i, key in enumerate(header) if key}
        return cls(columns, places)

    def __len__(self) -> int:
        return len(self.places)

    def find(self, *names: str) -> str | None:
        """The heading that matches the earliest of `names`, whatever its case or spacing."""
        headings = {fold(heading): heading for heading in self.columns}
        return next((headings[fold(name)] for name in names if fold(name) in headings), None)

    def get(self, *names: str) -> list[str] | None:
        heading = self.find(*names)
        return None if heading is None else self.columns[heading]

    def take(self, rows: Sequence[int]) -> "Table":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return Table(columns, [self.places[row] for row in rows])

    def extend(self, other: "Table") -> None:
        """Appends another table's rows, under this one's headings."""
        for name, cells in self.columns.items():
            cells.extend(other.get(name) or [""] * len(other))
        self.places.extend(other.places)

    def where(self, rows: Sequence[int]) -> str:
        """Locates rows for a message, as in "labels.csv, lines 3, 8 and 2 more"."""
        name, line = self.places[rows[0]]
        if not line:
            return name
        lines = sorted({line for file, line in (self.places[row] for row in rows) if file == name})
        more = f" and {len(lines) - 8} more" if len(lines) > 8 else ""
        return f"{name}, line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:8]))}{more}"


def decode_text(name: str, data: bytes) -> str:
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise UserError(
            f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as 'CSV UTF-8' or as xlsx."
        )
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def read_table(name: str, data: bytes, keys: Sequence[str]) -> Table:
    """Reads CSV, TSV or xlsx. The header is the first row with a cell that is one of `keys`."""
    wanted = {fold(key) for key in keys}
    readings = _sheets(name, data) if name.lower().endswith(".xlsx") else _delimited(name, data)
    problem = UserError(
        f"{name} has no column that names the images. Head it '{keys[0]}', and separate the "
        "columns with commas, semicolons or tabs."
    )
    for rows in readings:
        header: list[str] = []
        with contextlib.suppress(UserError):  # Under the wrong separator, any quote looks wrong.
            for _, row in itertools.islice(rows, _HEADER_WITHIN):
                if wanted.intersection(map(fold, row)):
                    if sum(map(bool, row)) > 1:
                        header = row
                        break
                    problem = UserError(f"{name} has no column of labels beside '{max(row)}'.")
        if header:
            if table := Table.of(name, header, ((n, r) for n, r in rows if any(r) and r != header)):
                return table
            raise UserError(f"{name} has a header, but no rows.")
    raise problem


def _delimited(name: str, data: bytes) -> Iterator[Rows]:
    text = decode_text(name, data)

    def rows(delimiter: str) -> Rows:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        line = 0
        try:
            for row in reader:
                line = reader.line_num
                yield line, [cell.strip() for cell in row]
        except csv.Error as error:
            raise UserError(f"{name}, line {line + 1}: {error}. Check its quotes.") from None

    return map(rows, ",;\t|")


def _sheets(name: str, data: bytes) -> Iterator[Rows]:
    import openpyxl  # Slow to import, and rarely needed.

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_archive(name, archive)
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError):
        raise UserError(f"{name} is not an xlsx workbook. Save it again, or as CSV.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs record the wrong extent.
        yield (
            (line, ["" if cell is None else str(cell).strip() for cell in row])
            for line, row in enumerate(sheet.iter_rows(values_only=True), 1)
        )


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Writes rows atomically, escaping text that a spreadsheet would run as a formula."""

    def inert(cell: object) -> object:
        return (
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
        )

    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        if not text.tell():
            writer.writerow(map(inert, row))
        writer.writerow(map(inert, row.values()))
    files.write_bytes(path, text.getvalue().encode(errors="replace"))
