"""Finding a model: bundled, exported, or in a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mmface_jax.errors import UserError
from mmface_jax.inference.model import Model
from mmface_jax.runs import modelfile, schedule
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run

BUNDLED = Path(__file__).parent.parent / "bundled"


def located(name: str | Path) -> str | Path:
    return BUNDLED if str(name) == "bundled" and not Path(name).exists() else name


def load(source: str | Path | None = None) -> Model:
    """Opens a run, RUN@STEP or an exported folder. With no argument, the bundled model."""
    run, step = Run.parse(BUNDLED if source is None else located(source))
    if run.exists:
        run.manifest  # noqa: B018 - Refuses a newer format before anything else is read.
        step = run.best_step() if step is None else run.saved_step(step)
        return from_state(run, run.checkpoints.restore(step))
    if step is None and (run.folder / modelfile.MANIFEST).is_file():
        return Model(ModelFile.read(run.folder))
    raise UserError(
        f"{source} is neither a run nor an exported model. Give the --workdir of `mmface train` "
        "or the --out of `mmface export`."
    )


def from_state(run: Run, state: Mapping[str, Any]) -> Model:
    """The averaged generator of one of a run's states, given by its named arrays."""
    config, step = run.config, int(state["step"])
    stage = schedule.stage_of(schedule.stages(config), step)
    del config["data"]
    prefix = "average."
    arrays = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    alpha = float(stage.alpha(np.array(step)))
    encoder = safetensors.numpy.load_file(path) if (path := run.encoder(step)).exists() else {}
    return Model(
        ModelFile(config, run.domain, run.pool, step, stage.resolution, alpha, arrays, encoder)
    )
