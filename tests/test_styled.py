"""The custom recipe, Age-cGAN and the encoder, and the runs that they make."""

import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mmface_jax
from mmface_jax import UserError
from mmface_jax.config.data import Options
from mmface_jax.data.conditions import AGE, Schema
from mmface_jax.data.prepare import prepare
from mmface_jax.data.sampler import Sampler
from mmface_jax.methods.age_cgan import AgeCGan
from mmface_jax.methods.registry import parse_config
from mmface_jax.methods.styled import Styled, ada, projected
from mmface_jax.nn import augment
from mmface_jax.nn.pretrained import read_weights
from mmface_jax.pipeline import encoding
from mmface_jax.runs import schedule
from mmface_jax.runs.run import Run
from mmface_jax.training.state import flatten, grow
from mmface_jax.training.step import train_step
from tests.builders import (
    parsed,
    random_batch,
    random_state,
    save,
    shade,
    small_domain,
    tiny_config,
    tiny_styled,
)

DOMAIN = small_domain()


def test_growth_at_alpha_zero_changes_nothing_but_the_size():
    small, large = (Styled(parsed(tiny_styled("")), DOMAIN, size) for size in (8, 16))
    before = random_state(small)
    after = grow(large, 0, flatten(before))
    inputs = np.random.default_rng(0).standard_normal((2, 4, 8), np.float32)
    old = jax.jit(small.generator.apply)(before.networks["generator"], *inputs)
    new = jax.jit(large.generator.apply)(after.networks["generator"], *inputs, 0.0)
    np.testing.assert_allclose(new[0], np.repeat(np.repeat(old[0], 2, 1), 2, 2), atol=1e-5)
    judge = jax.jit(large.discriminator.apply)
    scores = judge(after.networks["critic"], new, inputs[1], 0.0)[0]
    assert np.abs(scores - judge(after.networks["critic"], new, -inputs[1], 0.0)[0]).min() > 0


def test_a_bfloat16_step_moves_every_network_but_the_backbone():
    method = Styled(
        parsed(tiny_styled("", start_resolution=64, resolution=64)), DOMAIN, 64, "bfloat16"
    )
    before = random_state(method)
    tamed = jax.tree.map(lambda x: x * 0.05, before.networks["backbone"])
    before = before._replace(networks={**before.networks, "backbone": tamed})
    step = functools.partial(train_step, method, 0.9, schedule.Stage(64, 0, 9), due=frozenset([1]))
    after, terms = jax.jit(step)(before, random_batch(DOMAIN, 64))
    assert all(jnp.isfinite(term) for term in terms.values())
    assert {"generator_features", "generator_steadiness", "heads_adversarial"} <= terms.keys()
    old, new = flatten(before), flatten(after)
    assert all(new[name].dtype == old[name].dtype for name in old)
    kernels = [k for k in old if k.startswith("networks") and k.endswith("kernel")]
    assert {k.split(".")[1] for k in kernels if np.array_equal(old[k], new[k])} == {"backbone"}


def test_the_backbone_is_resnet_18_but_for_its_pooling(need):
    import safetensors.torch
    import torch

    from tests.torch_networks import torchvision

    path, backbone = need(projected.WEIGHTS), projected.Backbone()
    theirs = torchvision.models.resnet18().eval()
    theirs.load_state_dict(safetensors.torch.load_file(path))
    theirs.maxpool = torch.nn.MaxPool2d(2)
    pixels = np.random.default_rng(0).random((2, 64, 64, 3), np.float32)
    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = torch.nn.Sequential(normalise, *list(theirs.children())[:7])(
        torch.tensor(pixels).permute(0, 3, 1, 2)
    )
    ours = jax.jit(backbone.apply)({"params": read_weights(path, backbone)}, 2 * pixels - 1)[-1]
    np.testing.assert_allclose(ours, expected.detach().permute(0, 2, 3, 1), atol=2e-3)


def test_only_wide_matrices_get_the_boost():
    optimiser = Styled(parsed(tiny_styled("", learning_rate=0.01)), DOMAIN, 8).optimiser
    layer = {"wide": np.ones((3, 3, 8, 32)), "narrow": np.ones((32, 3)), "bias": np.ones(32)}
    change, _ = optimiser.update(layer, optimiser.init(layer))
    assert [-change[k].mean() for k in layer] == pytest.approx([0.05, 0.01, 0.01], rel=1e-3)


def test_augmentation_follows_its_chance_and_the_chance_follows_overfitting():
    rng = np.random.default_rng(0)
    images, draws = rng.random((64, 16, 16, 3), np.float32), rng.random((64, 10), np.float32)
    apply = jax.jit(augment.augment)
    np.testing.assert_array_equal(apply(images, draws, 0.0), images)
    assert (apply(images, draws, 1.0) != images).any((1, 2, 3)).all()
    state = {"augment": {"chance": 0.5}}
    sure, unsure = (ada.update_ada(state, sign, 4)["augment"]["chance"] for sign in (1.0, 0.0))
    assert unsure < 0.5 < sure


def test_ordered_ages_differ_by_as_many_steps_as_lie_between_them():
    schema = Schema(("Male",), (AGE,))
    codes = schema.ordered(schema.encode(np.array([[1, age] for age in range(6)])))
    assert np.abs(codes - codes[0]).sum(1).tolist() == [0, 1, 2, 3, 4, 5]
    assert (codes[:, 0] == 1).all()


def test_balance_evens_out_the_ages(tmp_path):
    for i in range(10):
        save(tmp_path / f"{i}.png", shade(i))
    (tmp_path / "t.csv").write_text(
        "file,age\n0.png,70\n" + "".join(f"{i}.png,25\n" for i in range(1, 10))
    )
    data = prepare(Options(str(tmp_path), align="no", test_fraction=0), 4, tmp_path / "out")
    shares = [(Sampler(data, 2000, 0, False, b)(0, 4).wanted == 5).mean() for b in (0, 0.5, 1)]
    assert shares == pytest.approx([0.1, 0.25, 0.5], abs=0.03)


def test_the_rate_cools_over_the_end_of_the_last_stage_and_an_extension_leaves_that_be():
    config = tiny_config("", steps=200, cooldown=0.5, extensions=(50,))
    first, last = schedule.stages(parsed(config))
    assert first.lr_scale(np.array(99)) == 1
    assert last.lr_scale(np.array([100, 150, 175, 200, 250])) == pytest.approx(
        [1, 1, 0.55, 0.1, 0.1]
    )


def test_age_cgan_has_dcgans_shape_and_tells_both_networks_the_age():
    config = mmface_jax.load_config("imdb_wiki")
    domain = type(DOMAIN)(Schema((), (AGE,)), DOMAIN.modalities[:1])
    shapes = jax.eval_shape(AgeCGan(parsed(config), domain, 64).init, jax.random.key(0))
    generator, critic = (
        {
            name: layer["kernel"].shape
            for name, layer in shapes[net]["params"].items()
            if "kernel" in layer
        }
        for net in ("generator", "critic")
    )
    assert generator["mlp"] == (100 + 6, 4 * 4 * 1024)
    assert [generator[f"conv_{size}"][-1] // 4 for size in (8, 16, 32)] == [512, 256, 128]
    assert (critic["in_visible"][-2:], critic["conv_16"][-2:]) == (
        (4 * 3, 128),
        (4 * (128 + 6), 256),
    )


@pytest.fixture(scope="module")
def whole(toy, tmp_path_factory):
    """A run with its encoder."""
    workdir = tmp_path_factory.mktemp("styled") / "run"
    mmface_jax.train(tiny_styled(toy, start_resolution=16, steps=4, encoder_pairs=1200), workdir)
    return workdir


def test_one_command_leaves_an_encoder_that_has_learned_and_is_exported(whole, tmp_path):
    records = mmface_jax.runs.history.read(whole / "encoders/4_on_1200_pairs/metrics.jsonl")
    assert records[-1]["encoder_latent"] < 0.9  # Guessing scores 1.
    assert records[-1]["encoder_labels"] < records[0]["encoder_labels"]
    model = mmface_jax.load(whole)
    model.export(tmp_path)
    assert model.file.encoder
    jax.tree.map(
        np.testing.assert_array_equal, mmface_jax.load(tmp_path).file.encoder, model.file.encoder
    )


def test_a_stop_during_the_encoder_resumes_to_the_same_weights(whole, tmp_path):
    run = Run(shutil.copytree(whole, tmp_path / "run"))
    shutil.rmtree(run.folder / "encoders")
    data, stops = mmface_jax.data.store.Dataset(run.folder / "data"), iter([False] * 7)
    assert not encoding.train_encoder(
        run, data, parse_config(run.values), lambda: next(stops, True)
    )
    with pytest.raises(UserError, match="no encoder"):
        mmface_jax.load(run.folder).age(shade(0))
    mmface_jax.train(workdir=run.folder)
    assert run.encoder(4).read_bytes() == Run(whole).encoder(4).read_bytes()


def test_fine_tuning_keeps_the_faces_under_other_conditions_and_a_new_modality(whole, tmp_path):
    mmface_jax.load(whole).export(tmp_path / "model")
    lines = ["file,modality,Hat,Smiling,age"]
    for i in range(12):
        save(tmp_path / f"data/{i}.png", shade(20 * i))
        modality, age = ("visible", "simulated")[i % 2], (10, 25, 45)[i % 3]
        lines.append(f"{i}.png,{modality},{i // 2 % 2},{i // 4 % 2},{age}")
    (tmp_path / "data/labels.csv").write_text("\n".join(lines))
    config = tiny_styled(tmp_path / "data", steps=2, width=0.5, latent_size=99)
    for _ in range(2):  # The same command resumes.
        mmface_jax.train(config, tmp_path / "run", start_from=tmp_path / "model")
    with pytest.raises(UserError, match="width was"):
        mmface_jax.train(
            config, tmp_path / "wide", start_from=tmp_path / "model", overrides={"width": "1"}
        )
    with pytest.raises(UserError, match="another start"):
        mmface_jax.train(config, tmp_path / "run", start_from="bundled")
    old, new = mmface_jax.load(whole), mmface_jax.load(tmp_path / "run")
    assert (new.attributes, {*new.modalities}) == (("Hat", "Smiling"), {"visible", "simulated"})
    noise, labels = old.draw("Smiling", 25, 4, 0)
    conditions = old.schema.encode(labels) * [1, 0, *[1] * 6]
    before = old.render(noise, conditions)["visible"].astype(int)
    for hat in (True, False):  # The generator is still waiting for its new critic.
        after = new.generate({"Smiling": True, "Hat": hat}, 25, 4)["visible"]
        assert np.abs(after - before).max() <= 1


def test_encode_serves_an_earlier_checkpoint_of_an_unfinished_run(mmface, whole, tmp_path):
    run = Run(shutil.copytree(whole, tmp_path / "run"))
    mmface_jax.train(workdir=run.folder, extend=5, overrides={"max_minutes": "1e-9"})
    assert not mmface_jax.load(run.folder).file.encoder
    assert mmface("encode", run.folder, "--pairs=8")[0] == 0
    assert mmface_jax.encode(f"{run}@2", pairs=8) == 2
    encoders = [mmface_jax.load(f"{run}@{step}").file.encoder for step in (2, 5)]
    assert not np.array_equal(*(encoder["params.mlp.kernel"] for encoder in encoders))
    assert run.checkpoints.steps()[-1] == 5
