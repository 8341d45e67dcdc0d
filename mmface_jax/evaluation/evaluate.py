"""Measures a model against real faces, for `mmface evaluate`."""

import logging
from pathlib import Path

from mmface_jax.config.data import Options
from mmface_jax.config.names import listed
from mmface_jax.data.prepare import is_prepared
from mmface_jax.data.sources.folder import split_of, with_its_splits
from mmface_jax.errors import UserError
from mmface_jax.evaluation import report
from mmface_jax.evaluation.features import InceptionChoice
from mmface_jax.evaluation.measurement import Figures, Measurement
from mmface_jax.evaluation.networks import inception as inception_v3
from mmface_jax.evaluation.networks import lpips, resnet
from mmface_jax.evaluation.reference import real_faces
from mmface_jax.faces.recognise import SFACE
from mmface_jax.inference.model import MAX_FACES, Model, load
from mmface_jax.io import files
from mmface_jax.io.weights import MissingWeights
from mmface_jax.runs.run import Run

log = logging.getLogger(__name__)

# Each metric, and the pretrained weights that it needs.
_METRICS = {
    "fid": inception_v3.WEIGHTS,
    "lpips": lpips.WEIGHTS,
    "attributes": resnet.WEIGHTS,
    "consistency": None,
    "identity": SFACE,
    "memorisation": None,
}
_FEWEST, _USUAL_MOST = 4, 10_000


def evaluate(
    model: Model | str | Path | None = None,
    data: str | Path | None = None,
    *,
    labels: str | Path = "",
    metrics: str = "",
    samples: int | None = None,
    reference: str | None = None,
    inception: str | Path | None = None,
    judge: str = "finetuned",
    seed: int = 0,
    out: str | Path | None = None,
    show_real: bool = False,
    force: bool = False,
    modalities: str = "",
    align: str = "auto",
    test_fraction: float = Options.test_fraction,
) -> Figures:
    """Measures a model, and returns the figures by metric and then by modality.

    The arguments are the flags of `mmface evaluate`. Files are written only if `out` is given.
    """
    # A table called test.csv means the test split only if a training table lies beside it.
    is_lone = len(with_its_splits(Path(labels))) == 1
    reference = reference or ("" if is_lone else split_of(Path(labels).name)) or "train"
    if reference not in ("train", "test") or judge not in ("finetuned", "frozen"):
        raise UserError("reference must be train or test, and judge finetuned or frozen.")
    if samples is not None and not _FEWEST <= samples <= MAX_FACES:
        raise UserError(f"samples must be from {_FEWEST} to {MAX_FACES}.")
    path = str(data or _own_data(model))
    loaded = model if isinstance(model, Model) else load(model)
    choice = InceptionChoice(Path(inception) if inception else None)
    chosen = _choose(metrics, loaded, choice)
    targets = [Path(out, "metrics.json"), Path(out, "report.html")] if out else []
    source = Options(
        path, str(labels), modalities=modalities, align=align, test_fraction=test_fraction
    )

    with (
        files.claimed(targets, force),
        real_faces(loaded, source, "attributes" in chosen) as dataset,
    ):
        reals = getattr(dataset, reference)
        if {"fid", "lpips"} & {*chosen} and min(map(len, reals)) < _FEWEST:
            raise UserError(
                f"Each modality needs at least {_FEWEST} {reference} faces. See --reference."
            )
        if "attributes" in chosen and not len(dataset.test[0]):
            raise UserError(
                "The attribute judge needs test faces. Raise --test-fraction, or narrow --metrics."
            )
        samples = samples or max(_FEWEST, min(_USUAL_MOST, max(map(len, reals))))
        measurement = Measurement(loaded, dataset, reals, samples, seed, choice, judge)
        figures: Figures = {
            "model": {"step": loaded.file.step, "resolution": loaded.resolution},
            "reference": reference,
            "seed": seed,
        }
        for metric in chosen:
            log.info("Measuring %s.", metric)
            figures[metric] = getattr(measurement, metric)()
        if targets:
            files.write_json(targets[0], figures)
            files.write_text(targets[1], report.as_page(figures, measurement, show_real))
    return figures


def _own_data(model: Model | str | Path | None) -> str | Path:
    if isinstance(model, (str, Path)) and (run := Run.parse(model, whole=True)[0]).exists:
        own = run.folder / "data"
        return own if is_prepared(own) else run.config.data.path
    raise UserError("Give the real faces to compare with, by --data.")


def _choose(metrics: str, model: Model, choice: InceptionChoice) -> list[str]:
    """The metrics that apply, once it is known that their weights can be had."""
    chosen = listed(metrics.lower()) or list(_METRICS)
    if unknown := [name for name in chosen if name not in _METRICS]:
        raise UserError(f"There is no '{unknown[0]}' metric. Choose from: {', '.join(_METRICS)}.")
    if choice.weights_2015 and not choice.weights_2015.is_file():
        raise UserError(
            f"{choice.weights_2015} does not exist. --inception takes the file "
            "pt_inception-2015-12-05-6726825d.pth, from the releases of "
            "https://github.com/mseitzer/pytorch-fid."
        )
    applies = {"attributes": model.schema.width > 0, "consistency": len(model.modalities) > 1}
    chosen = [name for name in _METRICS if name in chosen and applies.get(name, True)]
    for name in chosen:
        if (weights := _METRICS[name]) and not (name == "fid" and choice.weights_2015):
            try:
                weights.path()
            except MissingWeights as error:
                others = ",".join(other for other in chosen if other != name)
                raise MissingWeights(
                    f"{error} Or go without '{name}': --metrics {others or 'consistency'}"
                ) from None
    return chosen
