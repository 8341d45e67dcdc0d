"""What may and may not change when a run is resumed or branched."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmface_jax.data.domain import Domain
from mmface_jax.data.prepare import is_prepared
from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.io import buckets
from mmface_jax.methods import METHODS
from mmface_jax.pipeline.config import differences, flat, stored_config
from mmface_jax.runs import schedule
from mmface_jax.runs.run import Run, split_step
from mmface_jax.training.state import flatten, outline

# These do not affect the weights. The data keys are judged by the data that they lead to.
_FREE = (
    "name",
    "checkpoint_every",
    "log_every",
    "sample_every",
    "max_minutes",
    "extensions",
    "encoder_pairs",
)


@dataclasses.dataclass(frozen=True)
class Origin:
    """The saved state from which a run is about to branch."""

    run: Run
    step: int

    def __str__(self) -> str:
        return f"{self.run.address}@{self.step}"


def find_origin(text: str | Path, target: Run) -> Origin | None:
    """None if `target` has already branched from there, so that the same command resumes it."""
    run, step = Run.parse(text, whole=True)
    if target.exists:
        source, source_step = split_step(target.manifest["origin"] or "")
        if source_step and source == run.address and step in (None, source_step):
            return None
        raise UserError(f"{target} holds a run already. Give --from a new --workdir.")
    run.manifest  # noqa: B018 - Refuses what is not a run.
    return Origin(run, run.saved_step(step))


def inherit(
    settings: dict[str, Any], stored: Mapping[str, Any], labels_given: bool, branching: bool
) -> None:
    """Fills in what a run knows and a config file cannot: where its data is, and its extensions."""
    settings["extensions"] = settings["extensions"] or stored["extensions"]
    data, before = settings["data"], stored["data"]
    data["path"] = data["path"] or before["path"]
    if labels_given:
        return
    labels, data["labels"] = Path(before["labels"]), before["labels"]
    if data["path"] == before["path"]:
        return
    if is_prepared(buckets.fetched(data["path"])):
        data["labels"] = ""
    elif labels.is_relative_to(before["path"]):  # A table inside the data moves with it.
        data["labels"] = str(data["path"] / labels.relative_to(before["path"]))
    elif branching and labels.is_absolute():  # It describes the old images, not these.
        data["labels"] = ""


def prepared_copy(run: Run, settings: Mapping[str, Any]) -> Path | None:
    """The run's own copy of its data, unless `settings` names another source."""
    same = all(settings["data"][key] == run.config["data"][key] for key in ("path", "labels"))
    return run.folder / "data" if same and is_prepared(run.folder / "data") else None


def check_resume(run: Run, settings: Mapping[str, Any]) -> None:
    changes = differences(flat(stored_config(run.config)), flat(settings))
    conflicts = [
        text
        for key, text in changes.items()
        if key not in _FREE and not key.startswith(("data.", "score."))
    ]
    if conflicts:
        raise UserError(
            f"{run} was started with another config: {'; '.join(conflicts)}. To resume it, "
            "give only --workdir. For more steps use --extend, and to change course use --from "
            "with a new --workdir."
        )


def check_data(run: Run, data: Dataset) -> None:
    if changes := differences(run.manifest["data"], data.fingerprint()):
        raise UserError(
            f"The data is not what {run} was trained on: {'; '.join(changes.values())}. "
            "Restore it, or use a new --workdir. With the same conditions and modalities, that "
            f"can start --from {run}."
        )


def check_branch(origin: Origin, settings: Mapping[str, Any]) -> None:
    """A branch may change anything that leaves the saved state's shapes as they are."""

    def shapes(config: Mapping[str, Any]) -> dict[str, Any]:
        size = schedule.stage_of(schedule.stages(config), origin.step).resolution
        method = METHODS[config["method"]](config, origin.run.domain, size)
        return {name: array.shape for name, array in flatten(outline(method)).items()}

    stored = stored_config(origin.run.config).to_dict()
    if origin.step > schedule.stages(settings)[-1].end or shapes(stored) != shapes(settings):
        changes = "; ".join(differences(flat(stored), flat(settings)).values())
        raise UserError(
            f"The state at {origin} does not fit the networks that this config has at that step "
            f"({changes}). Keep the architecture and the stages, and use --extend for more steps."
        )


def check_kinds(earlier: Domain | None, origin: object, data: Dataset) -> None:
    """A branch or a translator may have other images, but of the same kinds."""
    if earlier is None:
        return
    kinds = [
        {
            "the list of conditions": domain.schema.fields,
            "the list of modalities and channels": [
                (m.name, m.channels) for m in domain.modalities
            ],
        }
        for domain in (earlier, data.domain)
    ]
    if changes := differences(*kinds):
        raise UserError(f"The data does not fit {origin}: {'; '.join(changes.values())}.")
