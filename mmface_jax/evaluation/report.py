"""An evaluation's figures, as text and as a page."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmface_jax.evaluation import matching, page
from mmface_jax.evaluation.measurement import Figures, Measurement
from mmface_jax.evaluation.model_measurement import ModelMeasurement
from mmface_jax.inference.model import Model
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


def _distribution(title: str, found: Figures, frechet: str, kernel: str, method: str) -> _Section:
    first = next(iter(found.values()))
    rows = _by_modality(
        found,
        (frechet.upper(), frechet, ".1f"),
        (kernel.upper(), kernel, ".4f"),
        ("precision", "precision", ".1%"),
        ("recall", "recall", ".1%"),
        ("samples", "samples", "d"),
        ("real images", "real_images", "d"),
    )
    return _Section(title, rows, f"The {first['weights']} weights, {first['resize']}, {method}")


def _closeness(title: str, found: Figures, distance: str) -> _Section:
    rows = _by_modality(
        found,
        ("median", "median", ".3f"),
        ("least", "least", ".3f"),
        ("test faces' median", "test_median", ".3f"),
        ("too close", "too_close", ".1%"),
        ("training faces", "compared_with", "d"),
    )
    return _Section(
        title,
        rows,
        f"{distance}. Too close means closer than 99% of real test faces are, so about 1% is "
        "expected without copying.",
    )


def _matching(name: str, found: Figures) -> _Section:
    rows = _by_modality(
        {version: found[version] for version in ("untranslated", "translated")},
        *((f"rank-{rank}", f"rank_{rank}", ".1%") for rank in matching.RANKS),
        *((f"TAR at {100 * far:g}% FAR", f"tar_at_{far}", ".1%") for far in matching.FARS),
        ("SSIM", "ssim", ".3f"),
        ("LPIPS", "lpips", ".3f"),
    )
    return _Section(
        f"Matching {name} probes to a {found['to']} gallery",
        rows,
        f"By {found['recogniser']}, for {found['probes']} probes among {found['gallery']} held-out "
        "people. SSIM and LPIPS compare a probe with its own gallery image."
        + f" Probes that show no face stay untranslated: {found['refused']}."
        * bool(found["refused"]),
    )


def _subject(figures: Figures) -> str:
    if about := figures.get("model"):
        return (
            f"{about['resolution']}×{about['resolution']}, at step {about['step']}. Samples are "
            f"unselected, from seed {figures['seed']} on."
        )
    about = figures["images"]
    aligned = " and ".join(about["aligned"])
    return (
        f"The images in {about['path']}, at {about['resolution']}×{about['resolution']}."
        + f" The {aligned} ones were aligned like the real faces." * bool(aligned)
        + f" Files left out: {len(about['skipped'])}." * bool(about["skipped"])
    )


def _sections(figures: Figures) -> Iterator[_Section]:
    terms = f"against {figures['reference']} faces. Compare only at equal weights and counts."
    if found := figures.get("fid"):
        yield _distribution("Quality and coverage, by Inception-v3", found, "fid", "kid", terms)
    if found := figures.get("dinov2"):
        yield _distribution("Quality and coverage, by DINOv2", found, "fd", "kd", terms)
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
            "by its edges. A shared trunk alone can score well, so read this with the FID. "
            f"The real pairs are {figures['reference']} faces.",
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
        pixels = "Root-mean-square pixel distance"
        yield _closeness("Distance to the nearest training face", found, pixels)
        if recogniser := next(iter(found.values())).get("identity", {}).get("recogniser"):
            people = {name: {**of, **of["identity"]} for name, of in found.items()}
            cosine = f"One less the cosine of embeddings by {recogniser}"
            yield _closeness("Distance to the nearest training person", people, cosine)
    for name, found in figures.get("matching", {}).items():
        yield _matching(name, found)


def as_text(figures: Figures) -> str:
    lines = [_subject(figures), ""] if "images" in figures else []
    for title, rows, method in _sections(figures):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(title)
        for name, *cells in rows:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            lines.append("  ".join(["", name.ljust(widths[0]), *padded]))
        lines += [f"  {method}", ""]
    return "\n".join(lines)


def _attribute_grids(model: Model, seed: int) -> Iterator[str]:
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
        name = part.modality.name
        for way, search in measurement.searches[name].items():
            nearest, gaps = search(measurement.fakes[name])
            closest = gaps.argsort()[:12]
            real = part.images(measurement.resolution, nearest[closest])
            yield page.paragraph(f"{name}, by {way}.")
            yield page.picture(images.grid([measurement.fakes[name][closest], real], 12), name)


def _translations(measurement: ModelMeasurement) -> Iterator[str]:
    yield page.heading("Unselected probes, their translations, and their gallery images")
    for name, ((gallery, probes, mates), translated) in measurement.translations.items():
        rows = [probes[:12], translated.images[:12], gallery[mates[:12]]]
        yield page.picture(images.grid(rows, 12), name)


def as_page(figures: Figures, measurement: Measurement, show_real: bool) -> str:
    shown = min(24, *map(len, measurement.fakes.values()))
    parts = [
        page.paragraph(_subject(figures)),
        page.picture(images.grid([x[:shown] for x in measurement.fakes.values()], 12), "Samples"),
    ]
    for title, rows, method in _sections(figures):
        parts += [page.heading(title), page.table(rows), page.paragraph(method)]
    if found := figures.get("memorisation"):
        lines = {
            name: (sorted(of["distances"]), np.linspace(0, 1, len(of["distances"])))
            for name, of in found.items()
        }
        parts.append(page.curves("Share of samples within a distance", "distance", lines))
    if isinstance(measurement, ModelMeasurement):
        if (model := measurement.model).schema.width:
            parts += [page.heading("Conditions"), *_attribute_grids(model, figures["seed"])]
        if show_real and "matching" in figures:
            parts.extend(_translations(measurement))
    if show_real:
        parts.extend(_closest_pairs(measurement))
    return page.document("Evaluation", parts)
