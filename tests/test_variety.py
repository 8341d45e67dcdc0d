"""Training keeps a generator's variety, and never prefers a checkpoint that has lost it."""

import jax
import numpy as np
import pytest

import mmface_jax
from mmface_jax.evaluation import distances
from mmface_jax.methods.styled.method import spread_gap
from mmface_jax.runs import history
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run
from tests.builders import SCORED, score_by_pixels, tiny_config


def test_the_spread_term_restores_faded_faces_only_where_real_ones_vary():
    rng = np.random.default_rng(0)
    real = rng.standard_normal((16, 16, 16, 3), np.float32)
    real[:, :8] = 1  # A plain background.
    faded = 0.3 * rng.standard_normal(real.shape, np.float32)
    assert spread_gap(real, real[::-1] + 5) == pytest.approx(0, abs=1e-5)
    slope = jax.jit(jax.grad(spread_gap, 1))(real, faded)
    growth = (faded - slope).std(0) - faded.std(0)
    assert (growth[:8] < 0).all()
    assert (growth[8:] > 0).all()


def test_a_collapsed_checkpoint_is_not_the_best_whatever_its_fid(toy, tmp_path, monkeypatch):
    def deaf_at_step_6(values, domain, pool, state, of_state=ModelFile.of_state):
        file = of_state(values, domain, pool, state)
        if file.step == 6:
            kernel = file.arrays["params.mlp.kernel"].copy()
            kernel[: values["latent_size"]] = 0
            file.arrays["params.mlp.kernel"] = kernel
        return file

    fids = iter(np.repeat([5.0, 1, 4, 6, 6, 6], 2))
    score_by_pixels(monkeypatch.setattr)
    monkeypatch.setattr(distances, "frechet", lambda *_: next(fids))
    monkeypatch.setattr(ModelFile, "of_state", deaf_at_step_6)
    mmface_jax.train(tiny_config(toy, start_resolution=8, **SCORED), tmp_path)
    assert history.read(Run(tmp_path).metrics)[5]["fid_75px_visible"] == 1
    assert mmface_jax.load(tmp_path).file.step == 9
