"""One function per command. Each returns its result as data and as text.

Imports are local, so that a command loads only what it uses.
"""

import importlib.util
from argparse import Namespace
from typing import Any, NamedTuple

import mmface_jax
from mmface_jax.errors import UserError

_SOURCE_FLAGS = ("labels", "modalities", "align", "test_fraction")


class Result(NamedTuple):
    data: Any
    text: str = ""
    status: int = 0


def train(request: Namespace) -> Result:
    from mmface_jax.pipeline.opening import default_workdir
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
    workdir = request.workdir or default_workdir(request.config or "finetune")
    return Result({"workdir": str(workdir), "step": int(state.step)})


def _pick(request: Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(request, key) for key in keys}


def _given(request: Namespace, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in _pick(request, *keys).items() if value is not None}


def prepare(request: Namespace) -> Result:
    from mmface_jax.config.data import Options
    from mmface_jax.data import prepare, summary

    options = Options(request.source, **_pick(request, "attributes", *_SOURCE_FLAGS))
    dataset = prepare.prepare(options, request.resolution, request.out, request.force)
    report = summary.read(dataset)
    text = f"{summary.describe(dataset)}\nTo train on it: --config.data.path={request.out}"
    return Result(report, text, status=int(report["bad_files"] > 0))


def generate(request: Namespace) -> Result:
    from mmface_jax.inference.outputs import write_faces

    model = mmface_jax.load(request.model)
    if request.like is None and request.amount is not None:
        raise UserError("--amount says how far to vary a face. Give that face with --like.")
    wishes = _given(request, "like", "amount") | _pick(
        request, "attributes", "age", "count", "seed"
    )
    rows = write_faces(model, request.out, force=request.force, **wishes)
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
    files.claim([request.out], request.force)
    views = list(pictures.values())
    if suffix == ".png":
        images.save_png(images.grid(views, columns=request.frames), request.out)
    else:
        frames = [images.grid([view[i : i + 1] for view in views]) for i in range(request.frames)]
        images.save_gif(frames, request.out)
    return Result({"out": str(request.out), "frames": request.frames}, f"Wrote {request.out}")


def age(request: Namespace) -> Result:
    from mmface_jax.inference import batch_edit

    options = _given(request, "to", "current_age", "face", "aligned", "method")
    model = mmface_jax.load(request.model)
    return _album(
        request,
        batch_edit.write_aged(model, request.pictures, request.out, request.force, **options),
    )


def edit(request: Namespace) -> Result:
    from mmface_jax.inference import batch_edit

    options = _given(request, "attributes", "age", "modality", "current_age", "face", "aligned")
    model = mmface_jax.load(request.model)
    return _album(
        request,
        batch_edit.write_edited(model, request.pictures, request.out, request.force, **options),
    )


def _album(request: Namespace, album: Any) -> Result:
    lines = [
        f"{request.out / row['file']}: similarity {row['similarity']:.2f}{' (poor)' * row['poor']}"
        + (f", from age {row['source_age']} ({row['source_age_is']})" if row["source_age"] else "")
        for row in album.rows
    ]
    data = {"out": str(request.out), "results": album.rows, "failed": album.failed}
    return Result(data, "\n".join(lines), status=int(bool(album.failed)))


def studio(request: Namespace) -> Result:
    if not importlib.util.find_spec("gradio"):
        raise UserError('The studio needs Gradio. Install it: pip install "mmface_jax[studio]"')
    from mmface_jax.studio.server import serve

    serve(mmface_jax.load(request.model), request.port, request.open)
    return Result({})


def evaluate(request: Namespace) -> Result:
    from mmface_jax.evaluation.report import as_text

    settings = ("metrics", "samples", "reference", "inception", "judge", "seed", "show_real")
    keywords = _pick(request, *settings, *_SOURCE_FLAGS, "out", "force")
    figures = mmface_jax.evaluate(request.model, request.data, **keywords)
    return Result(figures, f"{as_text(figures)}\nSee {request.out / 'report.html'}")


def export(request: Namespace) -> Result:
    model = mmface_jax.load(request.model)
    model.export(request.out, request.force)
    step = model.file.step
    return Result({"out": str(request.out), "step": step}, f"Exported step {step} to {request.out}")


def info(request: Namespace) -> Result:
    from mmface_jax.runs.info import describe

    def plain(value: Any) -> str:
        if isinstance(value, dict):
            value = [f"{name} {version}" for name, version in value.items()]
        return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)

    facts = describe(request.model)
    lines = (f"{name:<17}{plain(value)}" for name, value in facts.items() if value is not None)
    return Result(facts, "\n".join(lines))
