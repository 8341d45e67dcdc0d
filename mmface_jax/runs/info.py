"""What `mmface info` says about a model or a run."""

import importlib.metadata
import platform
from pathlib import Path

from mmface_jax.io import files
from mmface_jax.runs import modelfile, schedule


def versions() -> dict[str, str]:
    packages = ("mmface_jax", "jax", "flax", "optax", "orbax-checkpoint", "numpy")
    installed = {name: importlib.metadata.version(name) for name in packages}
    return {"python": platform.python_version(), **installed}


def describe(source: str | Path | None) -> dict[str, object]:
    run, _ = modelfile.locate(source)
    of_run: dict[str, object] = {}
    if run.exists:
        manifest, config = run.manifest, run.config
        of_run = {
            "data": config.data.path,
            "stages": [f"{s.resolution} px to step {s.end}" for s in schedule.stages(config)],
            "checkpoints": run.checkpoints.steps(),
            "started from": manifest["origin"],
            "started with": manifest["versions"],
        }
        if not of_run["checkpoints"]:
            return of_run
    file = modelfile.open_model(source)
    schema = file.domain.schema
    return {
        "method": file.config["method"],
        "attributes": list(schema.attributes),
        **{
            group.name: [group.values[i] for i in file.trained_values(schema.column(group.name))]
            for group in schema.groups
        },
        **{scale.name: {"from": scale.low, "to": scale.high} for scale in schema.scales},
        "modalities": list(file.domain.names),
        "resolution": file.resolution,
        "faded in": round(file.alpha, 3),
        "step": file.step,
        "parameters": sum(array.size for array in file.arrays.values()),
        **of_run,
        "format": files.FORMAT,
        "versions": versions(),
    }
