"""Decides once what `train` is to do, and refuses a request that cannot work. It writes nothing."""

import dataclasses
from pathlib import Path
from typing import Literal, NamedTuple

from mmface_jax.config import parse
from mmface_jax.config.schema import GanConfig
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain
from mmface_jax.errors import UserError
from mmface_jax.methods.base import Networks
from mmface_jax.methods.registry import METHODS, build_method, find_method, parse_config
from mmface_jax.pipeline import dataset, finetuning, sizing
from mmface_jax.pipeline.request import Request
from mmface_jax.runs import modelfile, schedule
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run, split_step
from mmface_jax.training.devices import Devices
from mmface_jax.training.state import abstract_state, flatten

# These keys do not affect the weights. The data keys are judged by the data that they lead to.
_FREE_ON_RESUME = (
    "name", "method_source", "checkpoint_every", "log_every", "sample_every", "max_minutes",
    "extensions", "encoder_pairs", "encoder_ratio", "data.", "score.",
)  # fmt: skip


class Origin(NamedTuple):
    """The checkpoint from which a run branches."""

    run: Run
    step: int

    def __str__(self) -> str:
        return f"{self.run.address}@{self.step}"


@dataclasses.dataclass(frozen=True)
class Plan:
    """One of the four ways to begin training.

    Attributes:
        earlier: The run whose data location and prepared data this one inherits, if any.
        origin: For a branch, the checkpoint that it starts from.
        model: The model that this run, or the run that it continues, is fine-tuned from.
        pretrained: The weights of the method's frozen networks.
    """

    kind: Literal["new", "resume", "branch", "finetune"]
    run: Run
    config: GanConfig
    earlier: Run | None
    origin: Origin | None
    model: ModelFile | None
    pretrained: Networks


def make_plan(
    run: Run, request: Request, source: ModelFile | str | Path | None, extend: int
) -> Plan:
    """`source` is what `--from` named: a model to fine-tune, or a run to branch."""
    given = source if isinstance(source, ModelFile) else None
    origin = _origin(run, None if isinstance(source, ModelFile) else source)
    # Until a run has saved a step of its own, a corrected command may start it afresh.
    is_resumed = run.exists and bool(run.checkpoints.steps()) and not origin
    earlier = origin.run if origin else run if run.exists else None
    if not (earlier or request.values):
        raise UserError(f"There is no run in {run}. Give --config to start one.")
    if extend and not earlier:
        raise UserError(f"There is no run in {run} to extend. Check --workdir.")
    model = finetuning.stored_model(earlier) if earlier else None
    if given and is_resumed and not (model and model.fingerprint == given.fingerprint):
        raise UserError(f"{run} holds a run with another start. Give --from a new --workdir.")
    if not (is_resumed or origin) and request.values:
        model = None

    config = _resolve(request, earlier, given, extend, is_resumed, bool(origin))
    if not is_resumed:
        _check_method(config, has_source=bool(given or model or origin))
    Devices(config.batch_size)
    if origin:
        _check_branch(origin, config)
    elif is_resumed:
        _check_resume(run, config)
    if not earlier:
        dataset.require_source(config.data)
    # Pretrained weights do not depend on the data, which may take long to prepare.
    pretrained = build_method(config, Domain(Schema(), ()), config.resolution).pretrained()
    model = given or model
    return Plan(
        "branch" if origin else "resume" if is_resumed else "finetune" if model else "new",
        run, config, earlier, origin, model, pretrained,
    )  # fmt: skip


def find_source(text: str | Path, request: Request) -> ModelFile | str | Path:
    """What `--from` names. A run is branched, unless the request is to translate its faces."""
    run, _ = modelfile.locate(text)
    if not (run.exists or (run.folder / modelfile.MANIFEST).is_file()):
        raise UserError(f"{text} is not a run, an exported model or `bundled`. Check --from.")
    is_branch = run.exists and not finetuning.translates(request.values, run.values)
    return text if is_branch else modelfile.open_model(text)


def _origin(run: Run, text: str | Path | None) -> Origin | None:
    """None if the run has trained on from its origin, so that the same command resumes it."""
    place, own_step = split_step(run.manifest["origin"] or "") if run.exists else ("", None)
    if text:
        source, step = Run.parse(text, whole=True)
        if not (own_step and place == source.address and step in (None, own_step)):
            if run.checkpoints.steps() and run.exists:
                raise UserError(f"{run} holds a run already. Give --from a new --workdir.")
            return Origin(source, source.saved_step(step))
    return Origin(run, own_step) if own_step and run.checkpoints.steps() == [own_step] else None


def _resolve(
    request: Request, earlier: Run | None, model: ModelFile | None, extend: int,
    is_resumed: bool, is_branch: bool,
) -> GanConfig:  # fmt: skip
    """Merges, in rising precedence: the stored config or the file, the model's keys, the flags."""
    stored = earlier.values if earlier else {}
    continued = stored if is_resumed or is_branch else {}
    values = sizing.sized(request.values or stored, request.flags, continued)
    if model:
        values = finetuning.adopt(values, model, request)
    values = request.apply_flags(values)
    if earlier and continued:
        # A key that is newer than the run keeps its old behaviour, whatever the preset says now.
        newer = values.keys() - stored.keys() - request.chosen
        if values["method"] == stored["method"]:
            values = {key: value for key, value in values.items() if key not in newer}
        values["extensions"] = values.get("extensions") or earlier.config.extensions
    if "encoder_pairs" in request.chosen and "encoder_ratio" not in request.chosen:
        values["encoder_ratio"] = 0.0
    if not (find_method(values).grows or "start_resolution" in request.flags):
        values["start_resolution"] = values.get("resolution", GanConfig.resolution)
    config = parse_config(values)
    if extend < 0:
        raise UserError("--extend takes a positive number of steps.")
    before, labels_given = earlier.config.data if earlier else None, "data.labels" in request.chosen
    data = dataset.located(config.data, before, labels_given, is_resumed)
    extensions = (*config.extensions, extend) if extend else config.extensions
    return dataclasses.replace(config, data=data, extensions=extensions)


def _check_method(config: GanConfig, has_source: bool) -> None:
    name, method = config.method, METHODS[config.method]
    if config.start_resolution not in method.sizes:
        raise UserError(f"The {name} method needs a start_resolution of {method.sizes[0]} or more.")
    if config.start_resolution < config.resolution and not method.grows:
        raise UserError(
            f"The {name} method does not grow. Set start_resolution to {config.resolution} too."
        )
    if method.translates and not has_source:
        raise UserError(
            f"The {name} method translates a trained model's faces. "
            "Give --from an Att2MFace run or export."
        )
    if config.name == "finetune" and not has_source:
        raise UserError("The finetune config starts from a model. Give --from one, or `bundled`.")


def _stored(run: Run, config: GanConfig) -> GanConfig:
    """The run's config. Keys that its method has gained since then take their defaults."""
    if run.values["method"] == config.method:
        return parse.build(type(config), run.values)
    return parse_config(run.values)


def _check_resume(run: Run, config: GanConfig) -> None:
    changes = parse.differences(parse.flat(_stored(run, config)), parse.flat(config))
    if conflicts := [text for key, text in changes.items() if not key.startswith(_FREE_ON_RESUME)]:
        raise UserError(
            f"{run} was started with another config: {'; '.join(conflicts)}. To resume it, "
            "give only --workdir. For more steps use --extend. To carry on with the new config, "
            f"give --from {run} and a new --workdir."
        )
    if config.extensions != run.config.extensions:
        run.checkpoints.restore(run.saved_step(None))  # A failure later would add the steps twice.


def _check_branch(origin: Origin, config: GanConfig) -> None:
    """A branch may change anything that leaves the meaning of the saved arrays as it is."""

    def shapes(config: GanConfig) -> dict[str, tuple[int, ...]]:
        size = schedule.stage_of(config, origin.step).resolution
        state = abstract_state(build_method(config, origin.run.domain, size))
        return {name: array.shape for name, array in flatten(state).items()}

    stored = _stored(origin.run, config)
    if origin.step > schedule.stages(config)[-1].end or shapes(stored) != shapes(config):
        changes = "; ".join(parse.differences(parse.flat(stored), parse.flat(config)).values())
        raise UserError(
            f"The state at {origin} does not fit the networks that this config has at that step "
            f"({changes}). Keep the architecture and the stages, and use --extend for more steps."
        )
