"""What `mmface info` says about a model or a run."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any

from mmface_jax.inference.loading import load
from mmface_jax.io import files
from mmface_jax.runs import schedule
from mmface_jax.runs.run import Run


def versions() -> dict[str, str]:
    packages = ("mmface_jax", "jax", "flax", "optax", "orbax-checkpoint", "numpy")
    installed = {name: importlib.metadata.version(name) for name in packages}
    return {"python": platform.python_version(), **installed}


def describe(source: str | Path | None) -> dict[str, Any]:
    run, _ = Run.parse(source or "")
    of_run: dict[str, Any] = {}
    if source and run.exists:
        manifest, config = run.manifest, run.config
        of_run = {
            "data": config["data"]["path"],
            "stages": [f"{s.resolution} px to step {s.end}" for s in schedule.stages(config)],
            "checkpoints": run.checkpoints.steps(),
            "started from": manifest["origin"],
            "started with": manifest["versions"],
        }
        if not of_run["checkpoints"]:
            return of_run
    model = load(source)
    return {
        "method": model.file.config["method"],
        "attributes": list(model.schema.attributes),
        **{
            group.name: [
                group.values[i] for i in model.trained_values(model.schema.column(group.name))
            ]
            for group in model.schema.groups
        },
        "modalities": list(model.modalities),
        "resolution": model.resolution,
        "faded in": round(model.file.alpha, 3),
        "step": model.file.step,
        "parameters": sum(array.size for array in model.file.arrays.values()),
        **of_run,
        "format": files.FORMAT,
        "versions": versions(),
    }
