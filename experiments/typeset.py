"""A table of results, as Markdown, CSV and LaTeX."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from mmface_jax.io import files, tables

Rows = list[dict[str, str]]
_LATEX = {
    "±": r"$\pm$", "×": r"$\times$", "\\": r"\textbackslash{}", "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}  # fmt: skip


def spread(values: Sequence[float], digits: int, percent: bool = False) -> str:
    """The mean, and with several seeds their sample standard deviation."""
    values = [100 * value if percent else value for value in values]
    parts = [statistics.fmean(values), *([statistics.stdev(values)] if len(values) > 1 else [])]
    return " ± ".join(f"{part:.{digits}f}" for part in parts) + "%" * percent


def markdown(rows: Rows) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"[|*<\\]", r"\\\g<0>", cell) for cell in cells) + " |\n"

    body = "".join(line([*row.values()]) for row in rows)
    return line([*rows[0]]) + "|---" * len(rows[0]) + "|\n" + body


def latex(rows: Rows) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (
            re.sub(r"[±×\\~^&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), c) for c in cells
        )
        return " & ".join(texts) + " \\\\\n"

    body = "".join(line([*row.values()]) for row in rows)
    head = "\\begin{tabular}{l" + "r" * (len(rows[0]) - 1) + "}\n\\hline\n" + line([*rows[0]])
    return f"{head}\\hline\n{body}\\hline\n\\end{{tabular}}\n"


def write(rows: Rows, stem: Path) -> None:
    files.write_text(stem.with_suffix(".md"), markdown(rows))
    files.write_text(stem.with_suffix(".tex"), latex(rows))
    tables.write_csv(stem.with_suffix(".csv"), rows)
    print(markdown(rows))
