"""What a fine-tune keeps of a model whose method, conditions or modalities differ."""

import dataclasses
import logging

import jax
import numpy as np
import pytest

import mmface_jax
from mmface_jax.config import parse
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.data.pool import LabelPool
from mmface_jax.methods.registry import build_method
from mmface_jax.nn.variables import to_arrays
from mmface_jax.pipeline import finetuning
from mmface_jax.pipeline.plan import make_plan
from mmface_jax.pipeline.request import Request
from mmface_jax.runs import history
from mmface_jax.runs.modelfile import ModelFile
from mmface_jax.runs.run import Run
from tests.builders import parsed, random_state, save

OLD = Domain(Schema(("a", "b", "c")), (Modality("visible", 3), Modality("nir", 3)))


def exported(name):
    config = mmface_jax.load_config(name)
    config.update(width=0.01, resolution=16, start_resolution=16)
    method = build_method(parsed(config), OLD, 16)
    variables = jax.tree.map(lambda x: x / 4, random_state(method).networks["generator"])
    pool = LabelPool.of(OLD.schema, np.ones((1, 3), np.int8))
    return ModelFile(parse.flat(method.config), OLD, pool, 1, 16, 1.0, to_arrays(variables))


@pytest.mark.parametrize("name", ["regcgan", "cogan", "custom", "base"])
def test_conditions_and_modalities_are_matched_by_name(name):
    model = mmface_jax.Model(exported(name))
    new = Domain(Schema(("new", "c", "other", "a")), OLD.modalities[::-1])
    method = build_method(model.method.config, new, 16)
    variables = finetuning.starting_weights(model.file, method)["generator"]
    latents = np.random.default_rng(0).standard_normal((1, model.latent_size), np.float32)
    after = jax.jit(method.generator.apply)(variables, latents, np.float32([[1, -1, 1, 1]]))
    before = model.apply(latents, [[1, 0, -1]])
    for modality, image in zip(new.names, after, strict=True):
        # One more input changes He's constant a little.
        np.testing.assert_allclose(image, before[modality], atol=2e-3)


def test_a_layer_that_cannot_be_carried_over_is_named(caplog):
    model = mmface_jax.Model(exported("custom"))
    new = dataclasses.replace(OLD, modalities=(OLD.modalities[0], Modality("nir", 1)))
    with caplog.at_level(logging.WARNING):
        finetuning.starting_weights(model.file, build_method(model.method.config, new, 16))
    assert "random weights: stretch_out_16_nir." in caplog.text


@pytest.mark.parametrize(
    ("name", "flags", "rate"),
    [("imdb_wiki", {}, 2e-4), ("custom", {}, 2e-3), ("cogan", {"learning_rate": "1e-5"}, 1e-5)],
)
def test_another_method_keeps_its_own_learning_rate(toy, tmp_path, name, flags, rate):
    flags = {**flags, "data.path": str(toy), "resolution": "16"}
    plan = make_plan(Run(tmp_path), Request.read("finetune", flags), exported(name), 0)
    assert (plan.kind, plan.config.learning_rate) == ("finetune", rate)


def test_the_default_has_the_variety_of_its_data_while_it_adapts(tmp_path):
    """With `spread_weight` at 0, the variety at step 250 is about 0.5."""
    for level in range(128, 256, 4):
        colour = level, level - 40, level - 80
        save(tmp_path / f"data/{level}.png", np.full((16, 16, 3), colour, np.uint8))
    exported("custom").write(tmp_path / "model")
    flags = {
        "data.path": tmp_path / "data", "data.align": "no", "data.sketch": False, "steps": 400,
        "resolution": 16, "penalty_every": 1, "score.metric": "none", "encoder_pairs": 0,
    }  # fmt: skip
    overrides = {key: str(value) for key, value in flags.items()}
    mmface_jax.train(workdir=tmp_path / "run", overrides=overrides, start_from=tmp_path / "model")
    variety = {r["step"]: r.get("variety") for r in history.read(Run(tmp_path / "run").metrics)}
    assert variety[250] > 0.7
    assert variety[400] > 0.8
