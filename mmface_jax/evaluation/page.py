"""The parts of a self-contained HTML page. Every text that passes through here is escaped."""

import base64
import html
import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mmface_jax.io import images

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse } img { max-width: 100%; margin: 0 1em 1em 0 }
th, td { border-bottom: 1px solid #ddd; padding: .3em 1em; text-align: right }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""


def _tag(name: str, text: object) -> str:
    return f"<{name}>{html.escape(str(text))}</{name}>"


def heading(text: str) -> str:
    return _tag("h2", text)


def paragraph(text: str) -> str:
    return _tag("p", text)


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    lines = ("".join(_tag("td" if i else "th", cell) for cell in row) for i, row in enumerate(rows))
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def png(data: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return f'<img alt="{html.escape(description)}" src="{source}">'


def picture(pixels: np.ndarray, description: str) -> str:
    buffer = io.BytesIO()
    images.to_pil(pixels).save(buffer, "PNG")
    return png(buffer.getvalue(), description)


def curves(
    title: str,
    axis: str,
    lines: Mapping[str, tuple[Iterable[float], Iterable[float]]],
    marks: Sequence[float] = (),
) -> str:
    """A chart of named (x, y) lines, with a faint upright line at each of `marks`."""
    from matplotlib.figure import Figure  # Slow to import.

    figure = Figure((5, 3), dpi=100, layout="constrained")
    axes = figure.subplots(subplot_kw={"title": title, "xlabel": axis})
    for x, y in lines.values():
        points = list(y)
        axes.plot(list(x), points, linewidth=1, marker="." if len(points) < 30 else "")
    # Given outright, a name may start with an underscore. Its dollars must not start mathematics.
    axes.legend([name.replace("$", r"\$") for name in lines], fontsize="small", loc="best")
    for mark in marks:
        axes.axvline(mark, color="0.85", zorder=0)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return png(buffer.getvalue(), title)


def document(title: str, parts: Iterable[str]) -> str:
    head = f'<meta charset="utf-8">{_tag("title", title)}<style>{_STYLE}</style>'
    return "\n".join(
        [f'<!doctype html><html lang="en">{head}', _tag("h1", title), *parts, "</html>"]
    )
