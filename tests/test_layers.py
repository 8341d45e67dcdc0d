"""Each fast path against the plain operation, to second order, in forward mode and under vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mmface_jax.nn import convolution, runtime
from mmface_jax.nn.activation import Activate
from mmface_jax.nn.cpu import spectral, winograd
from mmface_jax.nn.cpu.convolution import suits_winograd
from mmface_jax.nn.minibatch_stddev import minibatch_stddev
from mmface_jax.nn.resampling import downsample, upsample


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def plain_convolve(x, kernel):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def plain_upsample(x):
    return x.repeat(2, 1).repeat(2, 2)


def assert_same_to_second_order(fast, plain, *inputs):
    def derivatives(function):
        def slopes(*inputs):
            return jax.grad(lambda *a: jnp.sin(function(*a)).sum(), range(len(inputs)))(*inputs)

        def penalty(*inputs):
            return sum(jnp.square(slope).sum() for slope in slopes(*inputs))

        second = jax.grad(penalty, range(len(inputs)))

        def every(*a):
            forward = jax.jvp(lambda *a: (function(*a), *slopes(*a)), a, tuple(map(jnp.cos, a)))
            mapped = jax.vmap(slopes)(*(jnp.stack([x, -x]) for x in a))
            return [*forward[0], *forward[1], *second(*a), *mapped]

        return runtime.jit(every)(*inputs)

    for ours, theirs in zip(derivatives(fast), derivatives(plain), strict=True):
        assert np.abs(ours - theirs).max() < 3e-4 * np.abs(theirs).max()


@pytest.mark.parametrize(
    ("shape", "outputs", "is_fast"),
    [
        ((3, 6, 10, 5), 7, False),
        ((3, 2, 2, 5), 7, False),
        ((4, 16, 12, 16), 24, True),
        ((64, 4, 4, 33), 32, True),
    ],
)
def test_convolution(shape, outputs, is_fast):
    x, kernel = normal(*shape), normal(3, 3, shape[-1], outputs) / (3 * shape[-1] ** 0.5)
    assert suits_winograd(x, kernel) == is_fast
    assert_same_to_second_order(convolution.convolve, plain_convolve, x, kernel)


def test_a_large_batch_is_convolved_in_shares(monkeypatch):
    monkeypatch.setattr(winograd, "_WHOLE", 1000)
    monkeypatch.setattr(winograd, "_CHUNK", 10_000)
    x, kernel = normal(6, 12, 12, 16), normal(3, 3, 16, 16) / 12
    assert "scan" in str(jax.make_jaxpr(winograd.convolve)(x, kernel))
    assert_same_to_second_order(convolution.convolve, plain_convolve, x, kernel)


@pytest.mark.parametrize(("shape", "is_fast"), [((2, 8, 8, 5), False), ((4, 6, 10, 16), True)])
def test_upsampling_convolution(shape, is_fast):
    x, kernel = normal(*shape), normal(3, 3, shape[-1], 18) / 12
    assert suits_winograd(x, kernel, zoom=2) == is_fast
    assert_same_to_second_order(
        convolution.upsample_and_convolve,
        lambda x, kernel: plain_convolve(plain_upsample(x), kernel),
        x,
        kernel,
    )


@pytest.mark.parametrize("taps", [(1, 7), (7, 1)])
def test_spectral_convolution(taps):
    x, kernel = normal(2, 17, 12, 3), normal(*taps, 3, 4)
    np.testing.assert_allclose(spectral.convolve(x, kernel), plain_convolve(x, kernel), atol=1e-4)


def test_resampling():
    x = normal(2, 4, 6, 3)
    assert_same_to_second_order(upsample, plain_upsample, x)
    assert_same_to_second_order(downsample, lambda x: x.reshape(2, 2, 2, 3, 2, 3).mean((2, 4)), x)


def test_equalisation_is_equation_2():
    def plain(x):
        x = jax.nn.leaky_relu(x, 0.2)
        return x / jnp.sqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-8)

    assert_same_to_second_order(
        lambda x: Activate("feature").apply({}, x), plain, normal(2, 4, 4, 8)
    )


@pytest.mark.parametrize(("kind", "axes"), [("batch", (0, 2, 3)), ("instance", (2, 3))])
def test_normalisation_keeps_real_and_generated_apart(kind, axes):
    x = normal(4, 2, 4, 4, 3) + np.float32([1, 9])[:, None, None, None]
    y, _ = Activate(kind).init_with_output(jax.random.key(0), x)
    np.testing.assert_allclose(y.mean(axes), 0, atol=1e-3)
    np.testing.assert_allclose(y.std(axes), 1, atol=1e-2)


def test_deviation_sees_a_collapsed_group():
    x = normal(8, 2, 4, 4, 3)
    x[:, 1] = x[0, 1]
    channel = minibatch_stddev(x)[..., -1]
    assert channel[:, 0].min() > 0.5
    assert channel[:, 1].max() < 1e-3


@pytest.mark.parametrize(
    ("ours", "shape", "stride", "groups"),
    [
        *((convolution.strided, (size, size, 3, 5), 2, 1) for size in (1, 3, 7)),
        (lambda x, k: convolution.depthwise(x, k, 1), (3, 3, 1, 3), 1, 3),
        (lambda x, k: convolution.depthwise(x, k, 2), (3, 3, 1, 3), 2, 3),
    ],
)
def test_strided_and_depthwise_convolutions_and_their_gradients(ours, shape, stride, groups):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal((2, 8, 8, 3), np.float32),
        rng.standard_normal(shape, np.float32),
    )

    def plain(x, kernel):
        padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, padding, None, None, layout, groups
        )

    def both(convolve):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(convolve(x, kernel)).sum()))(x)

    for got, expected in zip(both(ours), both(plain), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_only_a_cpu_gets_winograd_and_float32_stays_float32(platform):
    x, kernel = normal(4, 16, 16, 16), normal(3, 3, 16, 16)
    slopes = runtime.jit(jax.grad(lambda *a: jnp.square(convolution.convolve(*a)).sum(), (0, 1)))
    lines = slopes.trace(x, kernel).lower(lowering_platforms=(platform,)).as_text().splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    assert bool(convolutions) == (platform != "cpu")
    assert all("HIGHEST" in line for line in convolutions)
