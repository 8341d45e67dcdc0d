"""Carries out the first half of a plan: it gets the run its data, and writes the run's files."""

import dataclasses
import shutil

from clu import parameter_overview

from mmface_jax.config.parse import differences
from mmface_jax.data.domain import Domain
from mmface_jax.data.store import Dataset
from mmface_jax.errors import UserError
from mmface_jax.io import files
from mmface_jax.methods.registry import METHODS, build_method
from mmface_jax.pipeline import dataset, finetuning
from mmface_jax.pipeline.plan import Origin, Plan
from mmface_jax.runs import history
from mmface_jax.runs.info import versions
from mmface_jax.runs.run import Run
from mmface_jax.training.state import abstract_state


def obtain_data(plan: Plan) -> Dataset:
    """The plan's data. If it does not fit, any data that the run has is left as it was."""

    def accept(data: Dataset) -> None:
        if plan.kind == "resume":
            _check_same_data(plan.run, data)
        elif plan.origin:
            _check_same_kinds(plan.origin.run.domain, plan.origin, data)
        elif plan.model and METHODS[plan.config.method].translates:
            _check_same_kinds(plan.model.domain, "the model of --from", data)

    like = plan.model.domain if plan.model else None
    return dataset.obtain(plan.config, plan.run.folder, accept, plan.earlier, like)


def write_run(plan: Plan, data: Dataset) -> None:
    run, origin = plan.run, plan.origin
    manifest: dict[str, object] = {"origin": origin and str(origin), "versions": versions()}
    if plan.kind == "resume" or (origin and origin.run == run):
        manifest = run.manifest
    else:
        # An earlier start that saved no step may have left samples, and another model.
        shutil.rmtree(run.folder / "samples", ignore_errors=True)
        if plan.model:
            plan.model.write(run.folder / finetuning.FOLDER, force=True)
        else:
            shutil.rmtree(run.folder / finetuning.FOLDER, ignore_errors=True)
        if origin:
            _copy_checkpoint(origin, run)
    if plan.kind != "resume":
        manifest |= {"domain": data.domain, "data": data.fingerprint()}
    networks = abstract_state(build_method(plan.config, data.domain, plan.config.resolution))
    overview = parameter_overview.get_parameter_overview(networks.networks, include_stats=False)
    run.write(plan.config, data.pool, manifest)
    files.write_text(run.folder / "parameters.txt", overview + "\n")


def _copy_checkpoint(origin: Origin, run: Run) -> None:
    records = history.read(origin.run.metrics)
    history.write(run.metrics, [record for record in records if record["step"] <= origin.step])
    path = run.checkpoints.path(origin.step)
    with files.writing(path), files.building(path) as partial:
        shutil.copytree(origin.run.checkpoints.path(origin.step), partial, dirs_exist_ok=True)


def _check_same_data(run: Run, data: Dataset) -> None:
    if changes := differences(run.manifest["data"], data.fingerprint()):
        raise UserError(
            f"The data is not what {run} was trained on: {'; '.join(changes.values())}. "
            "Restore it, or use a new --workdir. With the same conditions and modalities, that "
            f"can start --from {run}."
        )


def _check_same_kinds(earlier: Domain, origin: object, data: Dataset) -> None:
    """A branch or a translator may have other images, but of the same kinds."""

    def kinds(domain: Domain) -> dict[str, object]:
        modalities = [(modality.name, modality.channels) for modality in domain.modalities]
        others = filter(None, domain.schema.kinds)
        return {
            "the list of conditions": domain.schema.fields,
            "the values of the conditions": [dataclasses.astuple(kind) for kind in others],
            "the list of modalities and channels": modalities,
        }

    if changes := differences(kinds(earlier), kinds(data.domain)):
        raise UserError(f"The data does not fit {origin}: {'; '.join(changes.values())}.")
