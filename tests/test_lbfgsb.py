import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

from mmface_jax.optim import lbfgsb


@pytest.fixture
def double():
    with jax.enable_x64():
        yield


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def beale(x):
    return ((jnp.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** jnp.arange(1, 4))) ** 2).sum()


def hock_schittkowski_45(x):
    return 2 - x.prod() / 120


def wells(x):
    """It starts where the curvature is negative."""
    return (x**4 - 4 * x**2).sum()


def scipys(function, start, lower, upper):
    return scipy.optimize.minimize(
        jax.jit(jax.value_and_grad(function)),
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(lower, upper),
        options={"ftol": 0, "gtol": 1e-9},
    )


@pytest.mark.parametrize(
    ("function", "start", "lower", "upper"),
    [
        (rosenbrock, [-1.2, 1.0], -np.inf, np.inf),
        (rosenbrock, [-1.2, 1.0] * 10, -2, 0.6),
        (rosenbrock, [3.0] * 25, np.resize([1.1, -100], 25), 100),
        (beale, [1.0, 0.2], [0.6, -2], [2.5, 2]),
        (hock_schittkowski_45, [2.0] * 5, 0, [1, 2, 3, 4, 5]),
        (wells, [1e-3, -1e-3, 0.1], -1, 3),
    ],
)
def test_it_reaches_scipys_minimum(double, function, start, lower, upper):
    start, lower, upper = (np.array(x, float) for x in (start, lower, upper))
    ours, theirs = (
        lbfgsb.run(function, start, lower, upper, tolerance=1e-6),
        scipys(function, start, lower, upper),
    )
    assert ours.converged
    np.testing.assert_allclose(ours.x, theirs.x, atol=1e-4)
    assert ours.iterations <= 1.5 * theirs.nit + 5


def test_a_batch_of_float32_problems_each_stop_on_their_own():
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(12, 60, 40)).astype(np.float32)
    targets = (rng.normal(size=(12, 60)) * np.arange(12)[:, None]).astype(np.float32)

    def solve(a, b):
        return lbfgsb.run(
            lambda x: jnp.square(a @ x - b).mean(), jnp.zeros(40), -1, 1, tolerance=1e-3
        )

    batch = jax.jit(jax.vmap(solve))(matrices, targets)
    assert batch.iterations[0] == 0 < batch.iterations[1:].min() < batch.iterations.max() < 100
    assert (jnp.abs(batch.x[-1]) == 1).sum() > 5
    for a, b, value in zip(matrices, targets, batch.value, strict=True):
        best = scipy.optimize.lsq_linear(a.astype(float), b.astype(float), (-1, 1), "bvls")
        assert value == pytest.approx(2 * best.cost / 60, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_cauchy_point_is_the_first_minimum_of_the_bfgs_model(double, seed):
    rng = np.random.default_rng(seed)
    root, steps = rng.normal(size=(8, 8)), rng.normal(size=(3, 8))
    changes = steps @ (root @ root.T / 20)
    dense = np.eye(8) * (changes[-1] @ changes[-1]) / (steps[-1] @ changes[-1])
    for s, y in zip(steps, changes, strict=True):
        dense += np.outer(y, y) / (y @ s) - np.outer(dense @ s, dense @ s) / (s @ dense @ s)
    x, g, bound = rng.uniform(-1.3, 1.3, 8).clip(-1, 1), rng.normal(size=8), jnp.ones(8)
    path = (x - np.linspace(0, 20, 200_001)[:, None] * g).clip(-1, 1) - x
    values = path @ g + ((path @ dense) * path).sum(1) / 2
    first = np.argmax(np.diff(values, append=np.inf) >= 0)
    padded = (jnp.pad(rows, ((2, 0), (0, 0))) for rows in (steps, changes))
    model = lbfgsb._model(lbfgsb.State(*padded, 0, g, 1, False), g)
    np.testing.assert_allclose(
        lbfgsb._cauchy_point(x, g, -bound, bound, model)[0], x + path[first], atol=1e-3
    )


def test_it_backs_away_from_non_finite_values():
    result = lbfgsb.run(
        lambda x: (20 * x - jnp.log(x)).sum(), jnp.full(3, 0.5), -5, 5, tolerance=1e-2
    )
    np.testing.assert_allclose(result.x, 0.05, atol=1e-3)


def test_a_hopeless_start_stops_at_once_and_stays():
    result = lbfgsb.run(lambda x: jnp.sqrt(x).sum(), -jnp.ones(2), -3, 3)
    assert (result.x.tolist(), result.converged, result.iterations) == ([-1, -1], False, 0)


def test_it_works_as_an_optax_transformation():
    def objective(x):
        return jnp.square(x - jnp.array([[2.0, 0.5], [-3.0, 0.0]])).sum()

    optimiser, x = lbfgsb.lbfgsb(-1, 1), jnp.zeros((2, 2))
    state, update = optimiser.init(x), jax.jit(optimiser.update, static_argnames="value_fn")
    for _ in range(4):
        value, gradient = jax.value_and_grad(objective)(x)
        step, state = update(gradient, state, x, value=value, value_fn=objective)
        x = optax.apply_updates(x, step)
    np.testing.assert_allclose(x, [[1, 0.5], [-1, 0]], atol=1e-5)
