"""An evaluation's figures, as text and as a page."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmface_jax.evaluation import page
from mmface_jax.evaluation.measurement import Figures, Measurement
from mmface_jax.io import images


class _Section(NamedTuple):
    title: str
    rows: list[list[str]]
    method: str


def _cell(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)


def _by_modality(figures: Figures, *columns: tuple[str, str, str]) -> list[list[str]]:
    rows = [
        [name, *(_cell(of.get(key), style) for _, key, style in columns)]
        for name, of in figures.items()
    ]
    return [["", *(heading for heading, _, _ in columns)], *rows]


def _sections(figures: Figures) -> Iterator[_Section]:
    if found := figures.get("fid"):
        first = next(iter(found.values()))
        yield _Section(
            "Quality and coverage",
            _by_modality(
                found,
                ("FID", "fid", ".1f"),
                ("KID", "kid", ".4f"),
                ("precision", "precision", ".1%"),
                ("recall", "recall", ".1%"),
                ("samples", "samples", "d"),
                ("real images", "real_images", "d"),
            ),
            f"Inception-v3 with the {first['weights']} weights, {first['resize']}, against "
            f"{figures['reference']} faces. FID is comparable only at equal weights and counts.",
        )
    if found := figures.get("lpips"):
        yield _Section(
            "LPIPS diversity",
            _by_modality(
                found,
                ("generated", "generated", ".3f"),
                ("real", "real", ".3f"),
                ("samples", "samples", "d"),
            ),
            "The mean distance within random pairs, on VGG-16.",
        )
    for name, found in figures.get("attributes", {}).items():
        rows = [
            [key, _cell(value, ".1%"), _cell(found["real"][key], ".1%")]
            for key, value in found["generated"].items()
        ]
        mse = found.get("mse")
        yield _Section(
            f"Attribute fidelity ({name})",
            [["", "generated", "real test faces"], *rows],
            f"By a {found['judge']} ResNet-50, on {found['samples']} generated and "
            f"{found['real_images']} real faces. Attributes are in balanced accuracy."
            + (f" Attribute MSE: {mse['mean']:.4f} ± {mse['deviation']:.4f}." if mse else ""),
        )
    if found := figures.get("consistency"):
        yield _Section(
            "Cross-modal consistency",
            _by_modality(
                found,
                ("generated", "generated", ".1%"),
                ("untrained", "untrained", ".1%"),
                ("among", "gallery", "d"),
                ("real pairs", "real", ".1%"),
                ("among", "real_gallery", "d"),
            ),
            f"How often a {next(iter(found.values()))['from']} image picks out its own counterpart "
            "by its edges. A shared trunk alone can score well, so read this with the FID.",
        )
    if found := figures.get("identity"):
        yield _Section(
            "Two seeds, one person",
            _by_modality(
                found,
                ("generated", "generated", ".1%"),
                ("pairs", "pairs", "d"),
                ("real strangers", "real", ".1%"),
                ("pairs", "real_pairs", "d"),
            ),
            "How often SFace takes two faces with the same conditions for one person.",
        )
    if found := figures.get("memorisation"):
        yield _Section(
            "Distance to the nearest training face",
            _by_modality(
                found,
                ("median", "median", ".3f"),
                ("least", "least", ".3f"),
                ("test faces' median", "test_median", ".3f"),
                ("too close", "too_close", ".1%"),
                ("training faces", "compared_with", "d"),
            ),
            "Root-mean-square pixel distance. Too close means closer than 99% of real test faces "
            "are, so about 1% is expected without copying.",
        )


def as_text(figures: Figures) -> str:
    lines = []
    for title, rows, method in _sections(figures):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(title)
        for name, *cells in rows:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            lines.append("  ".join(["", name.ljust(widths[0]), *padded]))
        lines += [f"  {method}", ""]
    return "\n".join(lines)


def _attribute_grids(measurement: Measurement) -> Iterator[str]:
    model, seed = measurement.model, measurement.seed
    latents, labels = model.draw(None, None, 12, seed)
    for column, name in enumerate(model.schema.fields):
        rows = []
        for value in model.file.trained_values(column):
            changed = labels.copy()
            changed[:, column] = value
            rows.append(model.render(latents, model.schema.encode(changed))[model.modalities[0]])
        yield page.paragraph(f"{name}: the same seeds at each of its values.")
        yield page.picture(images.grid(rows, columns=12), name)


def _closest_pairs(measurement: Measurement) -> Iterator[str]:
    yield page.heading("The closest samples, above their real training faces")
    for part in measurement.data.train:
        nearest, gaps = measurement.neighbours[part.modality.name]
        closest = gaps.argsort()[:12]
        real = part.images(measurement.model.resolution, nearest[closest])
        pairs = images.grid([measurement.fakes[part.modality.name][closest], real], columns=12)
        yield page.picture(pairs, part.modality.name)


def as_page(figures: Figures, measurement: Measurement, show_real: bool) -> str:
    model = measurement.model
    parts = [
        page.paragraph(
            f"{model.resolution}×{model.resolution}, at step {model.file.step}. Samples are "
            f"unselected, from seed {measurement.seed} on."
        ),
        page.picture(images.grid([x[:24] for x in measurement.fakes.values()], 12), "Samples"),
    ]
    for title, rows, method in _sections(figures):
        parts += [page.heading(title), page.table(rows), page.paragraph(method)]
    if found := figures.get("memorisation"):
        lines = {
            name: (sorted(of["distances"]), np.linspace(0, 1, len(of["distances"])))
            for name, of in found.items()
        }
        parts.append(page.curves("Share of samples within a distance", "distance", lines))
    if model.schema.width:
        parts += [page.heading("Conditions"), *_attribute_grids(measurement)]
    if show_real:
        parts.extend(_closest_pairs(measurement))
    return page.document("Evaluation", parts)
