"""One function per command. Each returns its result as data and as text.

Imports are local, so that a command loads only what it uses.
"""

import importlib.util
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import mmface_jax
from mmface_jax.errors import UserError

if TYPE_CHECKING:
    from mmface_jax.inference.batch_edit import Results

_SOURCE_FLAGS = ("labels", "modalities", "align", "test_fraction")


class Result(NamedTuple):
    data: object
    text: str = ""
    status: int = 0


def train(request: Namespace) -> Result:
    from mmface_jax.training import hosts

    cluster = request.coordinator, request.hosts, request.host
    if request.distributed or cluster != (None, None, None):
        hosts.join(*cluster)
    state = mmface_jax.train(
        request.config,
        request.workdir,
        overrides=request.overrides,
        start_from=request.start_from,
        extend=request.extend,
    )
    workdir = request.workdir or Path("runs", Path(request.config or "finetune").stem)
    return Result({"workdir": str(workdir), "step": int(state.step)})


def _given(request: Namespace, *keys: str) -> dict[str, Any]:
    """The flags that have a value, as keyword arguments."""
    return {key: value for key in keys if (value := getattr(request, key)) is not None}


def prepare(request: Namespace) -> Result:
    from mmface_jax.config.data import Options
    from mmface_jax.data import prepare, summary

    options = Options(request.source, **_given(request, "attributes", *_SOURCE_FLAGS))
    dataset = prepare.prepare(options, request.resolution, request.out, request.force)
    report = summary.read(dataset)
    text = f"{summary.describe(dataset)}\nTo train on it: --config.data.path={request.out}"
    return Result(report, text, status=int(report["bad_files"] > 0))


def generate(request: Namespace) -> Result:
    from mmface_jax.inference.outputs import write_faces

    model = mmface_jax.load(request.model)
    if request.like is None and request.amount is not None:
        raise UserError("--amount says how far to vary a face. Give that face with --like.")
    options = _given(request, "attributes", "age", "count", "seed", "like", "amount", "force")
    rows = write_faces(model, request.out, **options)
    return Result(
        {"out": str(request.out), "modalities": model.modalities, "faces": rows},
        f"Wrote {len(rows)} face{'s' * (len(rows) > 1)} ({', '.join(model.modalities)}). "
        f"See {request.out / 'grid.png'}",
    )


def interpolate(request: Namespace) -> Result:
    from mmface_jax.io import files, images

    suffix = request.out.suffix.lower()
    if suffix not in (".gif", ".png"):
        raise UserError("--out must end in .gif for an animation, or in .png for a strip.")
    pictures = mmface_jax.load(request.model).interpolate(
        request.attribute, request.seeds, request.attributes, request.age, request.frames
    )
    views = list(pictures.values())
    with files.claimed([request.out], request.force):
        if suffix == ".png":
            images.save_png(images.grid(views, columns=request.frames), request.out)
        else:
            frames = ([view[i : i + 1] for view in views] for i in range(request.frames))
            images.save_gif([*map(images.grid, frames)], request.out)
    return Result({"out": str(request.out), "frames": request.frames}, f"Wrote {request.out}")


def age(request: Namespace) -> Result:
    from mmface_jax.inference import batch_edit

    options = _given(request, "to", "current_age", "face", "aligned", "method")
    model = mmface_jax.load(request.model)
    return _batch_result(
        request,
        batch_edit.write_aged(model, request.pictures, request.out, request.force, **options),
    )


def edit(request: Namespace) -> Result:
    from mmface_jax.inference import batch_edit

    options = _given(request, "attributes", "age", "modality", "current_age", "face", "aligned")
    model = mmface_jax.load(request.model)
    return _batch_result(
        request,
        batch_edit.write_edited(model, request.pictures, request.out, request.force, **options),
    )


def _batch_result(request: Namespace, results: "Results") -> Result:
    lines = [
        f"{request.out / row['file']}: similarity {row['similarity']:.2f}"
        + (" (poor)" if row["poor"] else "")
        + (f", from age {row['source_age']} ({row['source_age_is']})" if row["source_age"] else "")
        for row in results.rows
    ]
    data = {"out": str(request.out), "results": results.rows, "failed": results.failed}
    return Result(data, "\n".join(lines), status=int(bool(results.failed)))


def studio(request: Namespace) -> Result:
    if not importlib.util.find_spec("gradio"):
        raise UserError('The studio needs Gradio. Install it: pip install ".[studio]"')
    from mmface_jax.studio.server import serve

    serve(mmface_jax.load(request.model), request.port, request.open)
    return Result({})


def identities(request: Namespace) -> Result:
    options = _given(request, "model", "people", "vary", "attributes", "data", "seed", "force")
    figures = mmface_jax.identities(request.out, **options)
    text = f"Wrote {figures['people']} people. See {request.out / 'report.html'}"
    return Result(figures, text)


def evaluate(request: Namespace) -> Result:
    from mmface_jax.evaluation.report import as_text

    settings = ("metrics", "samples", "reference", "inception", "judge", "seed", "show_real")
    inputs = ("images", "image_labels", "resolution", "recogniser", "recogniser_pixels")
    keywords = _given(request, *settings, *inputs, *_SOURCE_FLAGS, "out", "force")
    figures = mmface_jax.evaluate(request.model, request.data, **keywords)
    status = int(bool(request.images and figures["images"]["bad_files"]))
    return Result(figures, f"{as_text(figures)}\nSee {request.out / 'report.html'}", status)


def compare(request: Namespace) -> Result:
    differing = mmface_jax.compare(request.runs, request.out, request.force)
    text = f"The configs differ in: {', '.join(differing) or 'nothing'}. See {request.out}"
    return Result({"out": str(request.out), "differences": differing}, text)


def encode(request: Namespace) -> Result:
    step = mmface_jax.encode(request.run, request.pairs)
    return Result({"step": step}, f"Step {step} has its encoder, so `age` and `edit` can use it.")


def export(request: Namespace) -> Result:
    model = mmface_jax.load(request.model)
    model.export(request.out, request.force)
    step = model.file.step
    return Result({"out": str(request.out), "step": step}, f"Exported step {step} to {request.out}")


def info(request: Namespace) -> Result:
    from mmface_jax.runs.info import describe

    def plain(value: object) -> str:
        if isinstance(value, dict):
            value = [f"{name} {version}" for name, version in value.items()]
        return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)

    facts = describe(request.model)
    lines = (f"{name:<17}{plain(value)}" for name, value in facts.items() if value is not None)
    return Result(facts, "\n".join(lines))
