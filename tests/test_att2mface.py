import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mmface_jax
from mmface_jax.data.conditions import Schema
from mmface_jax.data.domain import Domain, Modality
from mmface_jax.data.store import Dataset
from mmface_jax.methods.att2mface import Att2MFace
from mmface_jax.methods.noise import draw
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.state import abstract_state, flatten, grow
from mmface_jax.training.step import gradients, train_step
from tests.builders import parsed, random_batch, random_state, small_domain, tiny_config

DOMAIN = small_domain()

# Table I, as (channels, size) after each convolution.
GENERATOR = {
    "4": (512, 4), "8a": (512, 8), "8b": (512, 8), "16a": (256, 16), "16b": (256, 16),
    "32a": (128, 32), "32b": (128, 32), "64a": (64, 64), "64b": (64, 64),
    "128a": (32, 128), "128b": (32, 128), "256a": (16, 256), "256b": (16, 256),
}  # fmt: skip
CRITIC = {
    "256a": (16, 256), "256b": (32, 256), "128a": (32, 128), "128b": (64, 128),
    "64a": (64, 64), "64b": (128, 64), "32a": (128, 32), "32b": (256, 32),
    "16a": (256, 16), "16b": (512, 16), "8a": (512, 8), "8b": (512, 8), "4": (512, 4),
}  # fmt: skip
STRETCH = {4: 512, 8: 512, 16: 256, 32: 128, 64: 64, 128: 32, 256: 16}
PAPER = Domain(Schema(tuple("abcde")), (Modality("visible", 3), Modality("sketch", 3)))


def output_shapes(network, variables, *inputs):
    apply = functools.partial(network.apply, capture_intermediates=True)
    layers = jax.eval_shape(apply, variables, *inputs)[1]["intermediates"]
    # The stretch-ins are one product, and the next test has their shapes.
    own = (k for k in variables["params"] if not k.startswith("stretch_in"))
    return {k: layers[k]["__call__"][0].shape for k in own}


def test_every_layer_has_the_shape_in_table_1():
    method = Att2MFace(parsed(mmface_jax.load_config("celeba_hq")), PAPER, 256)
    networks = abstract_state(method).networks
    generator = output_shapes(
        method.generator, networks["generator"], jnp.zeros((1, 512)), jnp.zeros((1, 5))
    )
    assert generator == {
        "mlp": (1, 512 * 4 * 4),
        **{f"conv_{name}": (1, s, s, c) for name, (c, s) in GENERATOR.items()},
        **{f"stretch_out_{s}_{m}": (1, s, s, 3) for s in (128, 256) for m in PAPER.names},
    }
    critic = output_shapes(
        method.discriminator, networks["critic"], [jnp.zeros((1, 256, 256, 3))] * 2, None
    )
    assert critic == {
        **{f"conv_{name}": (1, 2, s, s, c) for name, (c, s) in CRITIC.items()},
        "authenticate": (1, 2, 1),
        "estimate": (1, 2, 5 + 2),
    }
    assert networks["generator"]["params"]["mlp"]["kernel"].shape == (512 + 5, 8192)
    assert networks["critic"]["params"]["estimate"]["kernel"].shape == (8192, 7)


@pytest.mark.parametrize("size", STRETCH)
def test_every_stage_has_the_stretch_modules_in_table_1(size):
    networks = abstract_state(
        Att2MFace(parsed(mmface_jax.load_config("base")), PAPER, size)
    ).networks
    out = networks["generator"]["params"][f"stretch_out_{size}_sketch"]["kernel"]
    into = networks["critic"]["params"][f"stretch_in_{size}_sketch"]["kernel"]
    assert (out.shape, into.shape) == ((STRETCH[size], 3), (3, STRETCH[size]))


def test_losses_and_gradients_match_an_independent_implementation():
    import torch

    from tests.reference_att2mface import objectives

    method = Att2MFace(parsed(tiny_config("", "base", width=0.04, standardise=False)), DOMAIN, 16)
    networks, batch, alpha = random_state(method).networks, random_batch(DOMAIN, 16), 0.375

    def tensor(array):
        return torch.tensor(np.asarray(array), dtype=torch.float64, requires_grad=True)

    params = {name: jax.tree.map(tensor, net["params"]) for name, net in networks.items()}
    expected = objectives(
        params["generator"],
        params["critic"],
        DOMAIN.names,
        [tensor(x / 127.5 - 1).permute(0, 3, 1, 2) for x in batch.images],
        torch.tensor(batch.labels),
        torch.tensor(batch.wanted),
        [tensor(draw(jax.random.normal, batch, stream, 8)) for stream in (0, 1)],
        tensor(draw(jax.random.uniform, batch, 2, 2)),
        alpha,
    )
    for update in method.updates:
        compute = jax.jit(functools.partial(gradients, update.network, update.losses))
        grads, (terms, _) = compute(networks, batch, alpha)
        loss, weights = expected[update.network], {"penalty": 10, "drift": 1e-3}
        value = sum(weights.get(name, 1) * float(term) for name, term in terms.items())
        assert value == pytest.approx(loss.item(), rel=1e-5)
        theirs = torch.autograd.grad(
            loss, jax.tree.leaves(params[update.network]), retain_graph=True
        )
        for ours, other in zip(jax.tree.leaves(grads), theirs, strict=True):
            np.testing.assert_allclose(ours, other, atol=2e-4 * other.abs().max().item() + 1e-6)


def test_the_optimiser_is_adam():
    ours = Att2MFace(parsed(tiny_config("", "base")), DOMAIN, 4).updates[0].optimiser
    adam, weights = optax.adam(1e-3, b1=0.0, b2=0.99), jnp.zeros(5)
    our_state, adam_state = ours.init(weights), adam.init(weights)
    for gradient in np.random.default_rng(0).standard_normal((4, 5), np.float32):
        change, our_state = ours.update(gradient, our_state)
        expected, adam_state = adam.update(gradient, adam_state)
        np.testing.assert_allclose(change, expected, rtol=1e-5)


@pytest.mark.parametrize("changes", [{}, {"learned_fade": True, "generator_norm": "batch"}])
def test_growth_at_alpha_zero_changes_nothing_but_the_size(changes):
    small, large = (Att2MFace(parsed(tiny_config("", **changes)), DOMAIN, size) for size in (4, 8))
    before = random_state(small)
    after = grow(large, 0, flatten(before))
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((4, 8), np.float32), rng.standard_normal((4, 8), np.float32)
    old = jax.jit(small.generator.apply)(before.networks["generator"], *inputs)
    new = jax.jit(large.generator.apply)(after.networks["generator"], *inputs, 0.0)
    for was, now in zip(old, new, strict=True):
        np.testing.assert_allclose(now, np.repeat(np.repeat(was, 2, 1), 2, 2), atol=1e-5)
    judged = jax.jit(small.discriminator.apply)(before.networks["critic"], old, None)
    judged_now = jax.jit(large.discriminator.apply)(after.networks["critic"], new, None, 0.0)
    np.testing.assert_allclose(judged_now[1], judged[1], atol=1e-4)
    counts = {
        name: int(optax.tree.get(state, "count"))
        for name, state in after.optimisers["critic"].items()
    }
    assert (counts["conv_4"], counts["conv_8a"]) == (1, 0)


def test_options_and_bfloat16_train_every_float32_weight():
    options = {"generator_norm": "batch", "critic_norm": "instance", "learned_fade": True}
    method = Att2MFace(parsed(tiny_config("", "base", **options)), DOMAIN, 8, "bfloat16")
    before = random_state(method)
    step = jax.jit(functools.partial(train_step, method, 0.9, Stage(8, 0, 9), due=frozenset([1])))
    after, terms = step(before, random_batch(DOMAIN, 8))
    assert all(term.dtype == jnp.float32 and jnp.isfinite(term) for term in terms.values())
    old, new = flatten(before), flatten(after)
    assert all(new[name].dtype == old[name].dtype for name in old)
    assert "networks.generator.params.alpha_8" in old
    unmoved = [
        k
        for k in old
        if k.startswith("networks") and ".params." in k and np.array_equal(old[k], new[k])
    ]
    assert set(unmoved) <= {"networks.critic.params.authenticate.bias"}  # It cancels in WGAN.


@pytest.mark.parametrize(("inputs", "scale"), [(8, 6), (32, 12), (512, 400 / 4608**0.5)])
def test_a_kernel_steps_as_at_hes_scale_unless_it_is_very_wide(inputs, scale):
    for equalised in (False, True):
        method = Att2MFace(parsed(tiny_config("", "base", equalised_rate=equalised)), DOMAIN, 4)
        adam, layer = method.updates[0].optimiser, {"kernel": np.ones((3, 3, inputs, 2))}
        change = adam.update(layer, adam.init(layer))[0]["kernel"]
        np.testing.assert_allclose(change, -1e-3 * (1 if equalised else scale), rtol=1e-4)


def test_an_untrained_sketch_is_the_photo_in_grey():
    method = Att2MFace(parsed(tiny_config("", "base", width=0.1)), DOMAIN, 8)
    inputs = np.random.default_rng(0).standard_normal((2, 4, 8), np.float32)
    photos, sketches = jax.jit(method.generator.apply)(grow(method, 0, {}).ema, *inputs, 0.5)
    np.testing.assert_allclose(sketches[..., 0], photos.sum(-1) / 3**0.5, atol=1e-4)


def test_each_modality_is_standardised_by_its_own_training_images(finished):
    data, model = Dataset(finished / "data"), mmface_jax.load(finished)
    reals = tuple(part.images(8) / 127.5 - 1 for part in data.train)
    photos, sketches = model.method.standardised({"generator": model.variables}, reals)
    assert (photos.mean(), photos.std(), sketches.mean()) == pytest.approx((0, 0.5, 0), abs=1e-3)
    assert reals[1].mean() > 0.9
