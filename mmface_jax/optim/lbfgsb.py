"""L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995) with a backtracking line search.

It minimises f(x) for lower ≤ x ≤ upper. Each iteration builds the quadratic model
m(x + s) = f + gᵀs + ½ sᵀBs, where B = θI − W M Wᵀ comes from the last few steps. It follows the
projected gradient path to the model's first minimum (the generalised Cauchy point), minimises the
model over the variables that are still free there, and backtracks towards x.

All shapes are fixed, so `jax.vmap` solves many problems at once.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

Objective = Callable[[jax.Array], jax.Array]

_SUFFICIENT_DECREASE = 1e-4
_BACKTRACKS = 20


class State(NamedTuple):
    """What the transformation carries between iterations.

    Attributes:
        steps: The latest changes of x as [memory, n], oldest first. Unused rows are zero.
        changes: The matching changes of the gradient.
        value: f at the point that the last update led to.
        gradient: The gradient there.
        reach: The longest step that the next line search tries, if there is no memory.
        stalled: No lower point was found, even along the projected gradient.
    """

    steps: jax.Array
    changes: jax.Array
    value: jax.Array
    gradient: jax.Array
    reach: jax.Array
    stalled: jax.Array


class Result(NamedTuple):
    x: jax.Array
    value: jax.Array
    iterations: jax.Array
    converged: jax.Array


class _Model(NamedTuple):
    """B = θI − W K⁻¹ Wᵀ, the compact form of the limited-memory BFGS matrix."""

    theta: jax.Array
    w: jax.Array
    k: jax.Array


def _model(state: State, gradient: jax.Array) -> _Model:
    used = state.steps.any(1)
    # Scaling a pair leaves B as it is, and unit curvature keeps K well conditioned in float32.
    scale = jax.lax.rsqrt(jnp.where(used, (state.steps * state.changes).sum(1), 1))[:, None]
    s, y = state.steps * scale, state.changes * scale
    theta = jnp.where(used[-1], y[-1] @ y[-1], jnp.linalg.norm(gradient) / state.reach)
    theta = jnp.where(theta > 0, theta, 1)
    below, identity = jnp.tril(s @ y.T, -1), jnp.eye(len(s), dtype=s.dtype)
    k = jnp.block([[-identity, below.T], [below, theta * s @ s.T + identity * ~used]])
    return _Model(theta, jnp.concatenate([y, theta * s]).T, k)


def _cauchy_point(
    x: jax.Array, g: jax.Array, lower: jax.Array, upper: jax.Array, model: _Model
) -> tuple[jax.Array, jax.Array]:
    """The first minimum of the model along clip(x − t·g), and which variables are free there.

    The paper walks from breakpoint to breakpoint. Here running sums give the slope on every
    segment at once, which needs no loop.
    """
    breaks = jnp.where(g == 0, jnp.inf, (x - jnp.where(g < 0, upper, lower)) / g)
    order = jnp.argsort(breaks)
    ends, w = breaks[order], model.w[order]
    direction = jnp.where(ends > 0, -g[order], 0)
    starts = jnp.concatenate([jnp.zeros_like(ends[:1]), ends[:-1]])
    # On segment j, the variables before j have stopped, and the rest move at `direction`.
    travelled = jnp.where(jnp.isfinite(ends), ends * direction, 0)[:, None] * w
    stopped = jnp.cumsum(travelled, 0) - travelled
    moving = jax.lax.cumsum(direction[:, None] * w, 0, reverse=True)
    speed = jax.lax.cumsum(direction**2, 0, reverse=True)
    bent = jnp.linalg.solve(model.k, moving.T).T
    curvature = model.theta * speed - (bent * moving).sum(1)
    curvature = jnp.maximum(curvature, np.finfo(x.dtype).eps * model.theta * speed)
    minima = jnp.where(speed > 0, (speed + (bent * stopped).sum(1)) / curvature, 0)
    inside = minima < ends
    first = jnp.argmax(inside)
    t = jnp.where(inside.any(), jnp.maximum(minima[first], starts[first]), ends[-1])
    return jnp.clip(x - jnp.where(g == 0, 0, t * g), lower, upper), breaks > t


def _target(
    x: jax.Array, g: jax.Array, lower: jax.Array, upper: jax.Array, model: _Model
) -> jax.Array:
    """The Cauchy point, improved by a Newton step on its free variables (section 5.1)."""
    cauchy, free = _cauchy_point(x, g, lower, upper, model)
    theta, w, k = model
    residual = free * (g + theta * (cauchy - x) - w @ jnp.linalg.solve(k, (cauchy - x) @ w))
    w = w * free[:, None]
    step = -(residual + w @ jnp.linalg.solve(theta * k - w.T @ w, residual @ w)) / theta
    # Project it, as Morales and Nocedal (2011) do. If that leads uphill, shorten it instead.
    projected = jnp.clip(cauchy + step, lower, upper)
    room = jnp.where(step == 0, 1, (jnp.where(step > 0, upper, lower) - cauchy) / step)
    shortened = cauchy + jnp.minimum(1, room.min()) * step
    return jnp.where(g @ (projected - x) < 0, projected, shortened)


class _Line(NamedTuple):
    """A line search under way, with the point that it tried last."""

    direction: jax.Array
    length: jax.Array
    tries: jax.Array
    good: jax.Array
    over: jax.Array
    point: jax.Array
    value: jax.Array
    gradient: jax.Array


def _aim(x: jax.Array, state: State, lower: ArrayLike, upper: ArrayLike) -> _Line:
    g = state.gradient.ravel()
    low, high = (jnp.broadcast_to(b, x.shape).ravel().astype(x.dtype) for b in (lower, upper))
    with jax.default_matmul_precision("highest"):
        direction = _target(x.ravel(), g, low, high, _model(state, g)).reshape(x.shape) - x
    no, one = jnp.array(False), jnp.ones((), x.dtype)
    return _Line(direction, one, jnp.array(0), no, no, x, state.value, state.gradient)


def _try(
    objective: Objective,
    x: jax.Array,
    state: State,
    line: _Line,
    lower: ArrayLike,
    upper: ArrayLike,
) -> _Line:
    """One evaluation of the objective, against Armijo's condition."""
    point = jnp.clip(x + line.length * line.direction, lower, upper).astype(x.dtype)
    value, gradient = jax.value_and_grad(objective)(point)
    fall = line.length * (state.gradient * line.direction).sum()
    finite = jnp.isfinite(value) & jnp.isfinite(gradient).all()
    good = finite & (value <= state.value + _SUFFICIENT_DECREASE * jnp.minimum(fall, 0))
    # The minimum of the parabola through what is known, kept from extremes.
    shrink = jnp.clip(-fall / (2 * (value - state.value - fall)), 0.1, 0.5)
    length, tries = line.length * jnp.where(finite, shrink, 0.25), line.tries + 1
    over = good | (tries >= _BACKTRACKS) | ~(fall < 0)
    return _Line(line.direction, length, tries, good, over, point, value, gradient)


def _move(x: jax.Array, state: State, line: _Line) -> tuple[jax.Array, State]:
    """Where a finished line search leads, and the memory with that step in it."""
    point = jnp.where(line.good, line.point, x)
    gradient = jnp.where(line.good, line.gradient, state.gradient)
    s, y = (point - x).ravel(), (gradient - state.gradient).ravel()
    # Backtracking does not guarantee positive curvature. Without it the memory is dropped,
    # since keeping it would repeat the same short step for ever.
    curved = (s * y).sum() > np.finfo(x.dtype).eps * jnp.abs(state.gradient.ravel() * s).sum()

    def remember(rows: jax.Array, row: jax.Array) -> jax.Array:
        return jnp.where(curved, jnp.concatenate([rows[1:], row[None]]), 0)

    is_first_value = line.good & jnp.isinf(state.value)
    return point, State(
        steps=remember(state.steps, s),
        changes=remember(state.changes, y),
        value=jnp.where(line.good, line.value, state.value),
        gradient=gradient,
        reach=jnp.where(s.any(), jnp.linalg.norm(s) * jnp.where(line.tries == 1, 4, 1), 1),
        stalled=~s.any() & ~state.steps.any() & ~is_first_value,
    )


def lbfgsb(
    lower: ArrayLike = -jnp.inf, upper: ArrayLike = jnp.inf, memory: int = 10
) -> optax.GradientTransformationExtraArgs:
    """The optimiser for one array of parameters, which must start within the bounds.

    As with `optax.lbfgs`, `update` takes the keywords `value` and `value_fn`. The state holds the
    value and the gradient at the new point, so the caller need not compute them again.
    """

    def init(params: jax.Array) -> State:
        history = jnp.zeros((memory, params.size), params.dtype)
        one = jnp.ones((), params.dtype)
        return State(history, history, one * jnp.inf, jnp.zeros_like(params), one, jnp.array(False))

    def update(
        gradient: jax.Array,
        state: State,
        params: jax.Array,
        *,
        value: jax.Array,
        value_fn: Objective,
        **extra: object,
    ) -> tuple[jax.Array, State]:
        state = state._replace(value=value, gradient=gradient)
        line = jax.lax.while_loop(
            lambda line: ~line.over,
            lambda line: _try(value_fn, params, state, line, lower, upper),
            _aim(params, state, lower, upper),
        )
        point, state = _move(params, state, line)
        return point - params, state

    return optax.GradientTransformationExtraArgs(init, update)


def run(
    objective: Objective,
    start: jax.Array,
    lower: ArrayLike = -jnp.inf,
    upper: ArrayLike = jnp.inf,
    *,
    iterations: int | jax.Array = 200,
    tolerance: float = 1e-5,
    memory: int = 10,
) -> Result:
    """Minimises `objective` from `start`, which is first moved within the bounds.

    It stops when no entry of the projected gradient exceeds `tolerance`, which is convergence,
    when no lower point can be found, or after `iterations`. Under `jax.vmap`, each problem stops
    on its own. The loop turns once per evaluation, so none waits while another backtracks.
    """
    Carry = tuple[jax.Array, jax.Array, State, _Line]

    def converged(x: jax.Array, state: State) -> jax.Array:
        projected = jnp.clip(state.gradient, x - upper, x - lower)
        return jnp.isfinite(state.value) & (jnp.abs(projected).max() <= tolerance)

    def going(carry: Carry) -> jax.Array:
        count, x, state, _ = carry
        return (count < iterations) & ~state.stalled & ~converged(x, state)

    def turn(carry: Carry) -> Carry:
        count, x, state, line = carry
        line = _try(objective, x, state, line, lower, upper)
        point, moved = _move(x, state, line)
        onward = count + 1, point, moved, _aim(point, moved, lower, upper)
        return cast(Carry, optax.tree.where(line.over, onward, (count, x, state, line)))

    # With no gradient yet, the first line has no length, and its one try evaluates the start.
    x = jnp.clip(start, lower, upper)
    state = cast(State, lbfgsb(lower, upper, memory).init(x))
    carry = jnp.array(-1), x, state, _aim(x, state, lower, upper)
    count, x, state, _ = jax.lax.while_loop(going, turn, carry)
    return Result(x, state.value, count, converged(x, state))
