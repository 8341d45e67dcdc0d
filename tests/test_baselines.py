"""What makes each of Att2MFace's baselines itself."""

import dataclasses
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.data.domain import Modality
from mmface_jax.methods.gan import real_images
from mmface_jax.methods.registry import METHODS
from mmface_jax.runs.run import Run
from mmface_jax.training.state import abstract_state
from tests.builders import TINY, parsed, random_batch, random_state, small_domain, tiny_config

THREE = dataclasses.replace(
    small_domain(), modalities=(*small_domain().modalities, Modality("thermal", 3))
)


def build(name, size=16):
    config = tiny_config("", name, method=name, start_resolution=size, resolution=size)
    config.update(translator_width=0.01, standardise=False)
    method = METHODS[name](parsed(config), THREE, size)
    networks = jax.tree.map(lambda x: x / 4, random_state(method).networks)
    return method, networks, random_batch(THREE, size)


def test_cogan_ties_all_but_the_outermost_layers():
    method, networks, batch = build("cogan")
    layers = {name: {*network["params"]} for name, network in networks.items()}
    assert layers == {
        "generator": {"mlp", "norm_4", "conv_8", "norm_8", *(f"out_{m}" for m in THREE.names)},
        "critic": {"conv_4", "norm_4", "out", *(f"in_{m}" for m in THREE.names)},
    }
    generator, critic = (networks[name]["params"] for name in ("generator", "critic"))
    generator["out_thermal"], critic["in_thermal"] = generator["out_visible"], critic["in_visible"]

    @jax.jit
    def run(networks):
        images = method.fakes(networks, batch, 1.0)[0]
        terms = method.generator_loss(networks, batch, 1.0).terms
        return images, method.discriminate(networks, images, batch).scores, terms

    images, scores, terms = run(networks)
    np.testing.assert_array_equal(images[0], images[2])
    np.testing.assert_allclose(scores[:, 0], scores[:, 2], atol=1e-5)
    assert terms.keys() == {"adversarial", "labels"}


def half_squares(features):
    pairs = (0, 1), (0, 2), (1, 2)
    squares = [np.square(features[:, i] - features[:, j]).sum() for i, j in pairs]
    return sum(squares) / 2 / features[..., 0].size


def test_regcgan_pays_least_squares_and_both_pair_penalties():
    method, networks, batch = build("regcgan")
    label_weights = networks["generator"]["params"]["mlp"]["kernel"][-3:]
    label_weights *= 8

    @jax.jit
    def run(networks):
        sides = real_images(batch), method.fakes(networks, batch, 1.0)[0]
        losses = method.discriminator_loss, method.generator_loss
        judged = [method.discriminate(networks, images, batch) for images in sides]
        return (
            method.first_activations(networks, batch),
            *judged,
            *(loss(networks, batch, 1.0) for loss in losses),
        )

    first_layer, real, fake, critic, generator = jax.device_get(run(networks))
    adversarial = (np.square(real.scores - 1).mean() + np.square(fake.scores + 1).mean()) / 2
    last = half_squares(fake.features)
    assert critic.value == pytest.approx(
        adversarial + critic.terms["labels"].value + 0.004 * last, 1e-4
    )
    first = half_squares(first_layer)
    rest = np.square(fake.scores).mean() / 2 + generator.terms["labels"].value
    assert generator.value == pytest.approx(rest + 0.1 * first, 1e-4)
    assert min(first, last) > 0.1
    # The same z runs under every label, so without the labels' weights the pairs are equal.
    label_weights[:] = 0
    assert run(networks)[-1].terms["first_pair"].value == pytest.approx(0, abs=1e-6)
    assert not any("visible" in name for net in networks.values() for name in net["params"])


@pytest.mark.parametrize("guide", ["latent", "reference"])
def test_stargans_style_cycle_and_diversity_terms(guide):
    method, networks, batch = build("stargan", 8)

    @jax.jit
    def run(networks, steps):
        networks["critic"]["clock"]["steps"] = steps
        x, origins, targets, (style, other) = method.task(guide, networks, batch)
        fake = method.translate(networks, x, style, targets)
        own = method.part(networks, "encode", x, origins)
        gaps = {
            "style": method.part(networks, "encode", fake, targets) - style,
            "cycle": method.translate(networks, fake, own, origins) - x,
            "diversity": method.translate(networks, x, other, targets) - fake,
        }
        outcome = method.guided_generator_loss(guide, networks, batch, 1.0)
        return outcome, {name: jnp.abs(gap).mean() for name, gap in gaps.items()}

    for steps, weight in ((0.0, 1.0), (12.0, 0.25), (99.0, 0.0)):
        outcome, terms = jax.device_get(run(networks, steps))
        rest = outcome.terms[f"{guide}_adversarial"].value + terms["style"] + terms["cycle"]
        assert outcome.value == pytest.approx(rest - weight * terms["diversity"], 1e-5)
        assert min(terms.values()) > 1e-3


@pytest.mark.parametrize("name", ["cogan", "regcgan", "stargan"])
def test_any_modalities_up_to_256_px(name):
    method = METHODS[name](parsed(mmface_jax.load_config(name)), THREE, 256)
    variables = abstract_state(method).networks["generator"]
    images = jax.eval_shape(method.generator.apply, variables, *method.blank_inputs())
    assert [image.shape[1:] for image in images] == [(256, 256, 3), (256, 256, 1), (256, 256, 3)]


@pytest.mark.parametrize("name", ["cogan", "regcgan"])
def test_generate_and_evaluate_work_on_a_dcgan_baseline(name, toy, tmp_path):
    config = tiny_config(toy, name, method=name, steps=2)  # Its start_resolution has to follow.
    with pytest.raises(UserError, match="does not use penalty,"):
        mmface_jax.train(config, tmp_path, overrides={"penalty": "r1"})
    mmface_jax.train(config, tmp_path)
    assert mmface_jax.load(tmp_path).generate("Smiling", count=2)["sketch"].shape == (2, 8, 8, 1)
    figures = mmface_jax.evaluate(tmp_path, metrics="consistency", samples=8)
    assert 0 <= figures["consistency"]["sketch"]["generated"] <= 1


def test_stargan_translates_a_frozen_att2mface(toy, finished, tmp_path):
    source, run = shutil.copytree(finished, tmp_path / "source"), Run(tmp_path / "run")
    keys = "batch_size", "checkpoint_every", "score.metric", "data.align"
    overrides = {key: str(TINY[key]) for key in keys}
    overrides |= {"data.path": str(toy), "translator_width": "0.01", "steps": "2"}
    with pytest.raises(UserError, match="Give --from an Att2MFace"):
        mmface_jax.train("stargan", run.folder, overrides=overrides)
    with pytest.raises(UserError, match="needs an att2mface model"):
        mmface_jax.train("stargan", run.folder, overrides=overrides, start_from="bundled")
    with pytest.raises(UserError, match="list of conditions"):
        fewer = overrides | {"data.attributes": "Male"}
        mmface_jax.train("stargan", run.folder, overrides=fewer, start_from=source)
    mmface_jax.train("stargan", run.folder, overrides=overrides, start_from=source)
    shutil.rmtree(source)
    mmface_jax.train(workdir=run.folder, extend=2)

    before, after = map(run.checkpoints.restore, (2, 4))
    prefix = "networks.generator.params."
    moved = {
        k.split(".")[3] for k in after if k.startswith(prefix) and (after[k] != before[k]).any()
    }
    assert moved == {"translator", "mapping", "style_encoder"}
    assert after["networks.critic.clock.steps"] == 4
    ours, theirs = (mmface_jax.load(folder).generate() for folder in (run.folder, finished))
    assert np.abs(ours["visible"].astype(int) - theirs["visible"]).max() <= 1
    assert np.abs(ours["sketch"].astype(int) - theirs["sketch"]).mean() > 5
    figures = mmface_jax.evaluate(run.folder, metrics="consistency", samples=8)
    assert 0 <= figures["consistency"]["sketch"]["generated"] <= 1
