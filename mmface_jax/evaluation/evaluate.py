"""Measures a model, or any tool's images, against real faces, for `mmface evaluate`."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from mmface_jax.config.data import Options
from mmface_jax.config.schema import RESOLUTIONS
from mmface_jax.data.prepare import Source, is_prepared
from mmface_jax.data.sources.folder import split_of, with_its_splits
from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.evaluation import report, selection
from mmface_jax.evaluation.features import InceptionChoice
from mmface_jax.evaluation.folder import ImageFolder, usual_side
from mmface_jax.evaluation.measurement import Figures, Measurement, Settings
from mmface_jax.evaluation.model_measurement import ModelMeasurement
from mmface_jax.evaluation.reference import prepared, real_faces
from mmface_jax.faces.onnx_recogniser import OnnxRecogniser
from mmface_jax.faces.recognise import SFACE
from mmface_jax.inference.model import MAX_FACES, Model, load
from mmface_jax.io import buckets, files
from mmface_jax.runs.run import Run

log = logging.getLogger(__name__)

_FEWEST, _USUAL_MOST = 4, 10_000

Subject = tuple[Measurement, list[str], Figures]
"""What is measured, the metrics that suit it, and the figures that describe it."""


def evaluate(
    model: Model | str | Path | None = None,
    data: str | Path | None = None,
    *,
    images: str | Path | None = None,
    image_labels: str | Path = "",
    resolution: int | None = None,
    labels: str | Path = "",
    metrics: str = "",
    samples: int | None = None,
    reference: str | None = None,
    inception: str | Path | None = None,
    judge: str = "finetuned",
    recogniser: str | Path | None = None,
    recogniser_pixels: str = "",
    seed: int = 0,
    out: str | Path | None = None,
    show_real: bool = False,
    force: bool = False,
    modalities: str = "",
    align: str = "auto",
    test_fraction: float = Options.test_fraction,
) -> Figures:
    """Measures a model or a folder of `images`, and returns the figures by metric and modality.

    The arguments are the flags of `mmface evaluate`. Files are written only if `out` is given.
    """
    # A table called test.csv means the test split only if a training table lies beside it.
    is_lone = len(with_its_splits(Path(labels))) == 1
    reference = reference or ("" if is_lone else split_of(Path(labels).name)) or "train"
    if reference not in ("train", "test") or judge not in ("finetuned", "frozen"):
        raise UserError("reference must be train or test, and judge finetuned or frozen.")
    if samples is not None and not _FEWEST <= samples <= MAX_FACES:
        raise UserError(f"samples must be from {_FEWEST} to {MAX_FACES}.")
    if seed < 0:
        raise UserError("seed must not be negative.")
    if images is not None and model is not None:
        raise UserError("Give --model or --images, not both. Evaluate each in turn.")
    if images is None and (image_labels or resolution):
        raise UserError("--image-labels and --resolution are for --images. A model has its own.")
    asked, path = selection.named(metrics), str(data or _own_data(model))
    own = _recogniser(recogniser, recogniser_pixels, asked)
    by_identity = (not asked or "memorisation" in asked) and (
        bool(own) or selection.available(SFACE, "Memorisation compares only pixels.")
    )
    settings = Settings(reference, samples, seed, _inception(inception), judge, own, by_identity)
    source = Options(
        path, str(labels), modalities=modalities, align=align, test_fraction=test_fraction
    )
    if images is None:
        loaded = model if isinstance(model, Model) else load(model)
        subject = _of_model(loaded, source, asked, settings)
    else:
        folder = ImageFolder(Path(images).expanduser(), str(image_labels), align)
        subject = _of_images(folder, resolution, source, asked, settings)

    targets = [Path(out, "metrics.json"), Path(out, "report.html")] if out else []
    with files.claimed(targets, force), subject as (measurement, chosen, figures):
        figures.update(reference=reference, seed=seed)
        for metric in chosen:
            log.info("Measuring %s.", metric)
            figures[metric] = getattr(measurement, metric)()
        if targets:
            files.write_json(targets[0], figures)
            files.write_text(targets[1], report.as_page(figures, measurement, show_real))
    return figures


@contextlib.contextmanager
def _of_model(
    model: Model, source: Options, asked: list[str], settings: Settings
) -> Iterator[Subject]:
    if "matching" in asked and len(model.modalities) < 2:
        raise UserError("Matching needs a model of two or more modalities. This one has one.")
    suits = {"attributes": model.schema.width > 0, "consistency": len(model.modalities) > 1}
    unsuited = {name for name in suits if not suits[name]}
    chosen = selection.choose(asked, unsuited, bool(settings.inception.weights_2015))
    with real_faces(model, source, "attributes" in chosen) as data:
        _require_faces(data, chosen, settings.reference)
        measurement = ModelMeasurement(model, data, settings, _samples(data, settings))
        about = {"step": model.file.step, "resolution": model.resolution}
        yield measurement, chosen, {"model": about}


@contextlib.contextmanager
def _of_images(
    folder: ImageFolder, size: int | None, source: Options, asked: list[str], settings: Settings
) -> Iterator[Subject]:
    if wrong := [name for name in asked if name in selection.NEED_A_MODEL]:
        raise UserError(f"'{wrong[0]}' needs --model, not --images. Take it out of --metrics.")
    if size not in (None, *RESOLUTIONS):
        raise UserError(f"The resolution must be one of {', '.join(map(str, RESOLUTIONS))}.")
    chosen = selection.choose(
        asked, {*selection.NEED_A_MODEL}, bool(settings.inception.weights_2015)
    )
    size = size or _shared_size(folder, source)
    with prepared(source, size) as data:
        found = folder.read(data.domain, size, _samples(data, settings), settings.seed)
        if (fewest := min(map(len, found.pictures.values()))) < _FEWEST:
            raise UserError(f"--images needs {_FEWEST} or more of each modality, and has {fewest}.")
        if "attributes" in chosen and not found.schema.width:
            if asked:
                raise UserError(
                    "'attributes' needs a table of the images with a column for one of the data's "
                    f"conditions ({', '.join(data.domain.schema.fields) or 'it has none'}). "
                    "Give it by --image-labels."
                )
            log.info("No table gives the images' conditions, so attributes are not measured.")
            chosen.remove("attributes")
        data = Dataset(data.folder, found.schema, [*found.pictures])
        _require_faces(data, chosen, settings.reference)
        about = {
            "path": str(folder.tree.path),
            "resolution": size,
            "aligned": found.aligned,
            "skipped": dict(found.findings.skipped),
            "bad_files": found.findings.bad_files,
        }
        yield Measurement(data, settings, found.pictures, found.labels), chosen, {"images": about}


def _own_data(model: Model | str | Path | None) -> str | Path:
    if isinstance(model, (str, Path)) and (run := Run.parse(model, whole=True)[0]).exists:
        own = run.folder / "data"
        return own if is_prepared(own) else run.config.data.path
    raise UserError("Give the real faces to compare with, by --data.")


def _inception(path: str | Path | None) -> InceptionChoice:
    if path and not Path(path).is_file():
        raise UserError(
            f"{path} does not exist. --inception takes the file "
            "pt_inception-2015-12-05-6726825d.pth, from the releases of "
            "https://github.com/mseitzer/pytorch-fid."
        )
    return InceptionChoice(Path(path) if path else None)


def _recogniser(path: str | Path | None, pixels: str, asked: list[str]) -> OnnxRecogniser | None:
    if pixels and not path:
        raise UserError("--recogniser-pixels describes your own file. Give it by --recogniser.")
    if path and asked and not {"matching", "memorisation"} & {*asked}:
        raise UserError("--recogniser serves matching and memorisation. Add one to --metrics.")
    return OnnxRecogniser(Path(path).expanduser(), pixels) if path else None


def _shared_size(folder: ImageFolder, source: Options) -> int:
    """The largest size to which neither the images nor the real faces must be enlarged."""
    path = buckets.fetched(source.path)
    real = Dataset(path).resolution if is_prepared(path) else usual_side(Source(source).tree)
    side = min(real, usual_side(folder.tree))
    return max((size for size in RESOLUTIONS if size <= side), default=min(RESOLUTIONS))


def _samples(data: Dataset, settings: Settings) -> int:
    reals = getattr(data, settings.reference)
    return settings.samples or max(_FEWEST, min(_USUAL_MOST, max(map(len, reals))))


def _require_faces(data: Dataset, chosen: list[str], reference: str) -> None:
    fewest = min(map(len, getattr(data, reference)))
    if {"fid", "dinov2", "lpips"} & {*chosen} and fewest < _FEWEST:
        raise UserError(
            f"Each modality needs at least {_FEWEST} {reference} faces. See --reference."
        )
    if "attributes" in chosen and not len(data.test[0]):
        raise UserError(
            "The attribute judge needs test faces. Raise --test-fraction, or narrow --metrics."
        )
