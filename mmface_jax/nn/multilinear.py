"""Gives a linear operation a second form for the CPU, without `jax.custom_vjp`'s restrictions.

The CPU forms choose their own gradients with `jax.custom_vjp`, which rules out forward mode.
`jax.lax.platform_dependent` would still differentiate them, on every platform. So the operation is
a JAX primitive instead: it is linear in each argument, which settles all its derivatives, and the
form is chosen only when the program is lowered for a device.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Form = Callable[..., jax.Array]


class Multilinear(NamedTuple):
    """Two forms of one function that is linear in each of its arrays, which share one dtype."""

    plain: Form
    cpu: Form

    def __call__(self, *arrays: jax.Array) -> jax.Array:
        # The forms are traced later, outside any `jax.default_matmul_precision` of the caller.
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        return cast(jax.Array, _primitive.bind(*arrays, forms=_at_precision(self, precision)))

    def map(self, transform: Callable[[Form], Form]) -> "Multilinear":
        return Multilinear(*map(transform, self))


@functools.cache
def _at_precision(forms: Multilinear, precision: str | None) -> Multilinear:
    def call(form: Form, *arrays: jax.Array) -> jax.Array:
        with jax.default_matmul_precision(precision):
            return form(*arrays)

    return forms.map(lambda form: functools.partial(call, form)) if precision else forms


def _abstract(*arrays: jax.core.ShapedArray, forms: Multilinear) -> jax.core.ShapedArray:
    result = jax.eval_shape(forms.plain, *arrays)
    return cast(
        jax.core.ShapedArray,
        arrays[0].update(shape=result.shape, dtype=result.dtype, sharding=None),
    )


def _jvp(
    primals: Sequence[jax.Array], tangents: Sequence[jax.Array], forms: Multilinear
) -> tuple[jax.Array, jax.Array]:
    first, *others = (
        forms(*primals[:i], tangent, *primals[i + 1 :])
        for i, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    )
    return forms(*primals), sum(others, first)


def _transpose(
    cotangent: jax.Array, *arrays: jax.Array, forms: Multilinear
) -> list[jax.Array | None]:
    index = [*map(ad.is_undefined_primal, arrays)].index(True)
    transposed = _transposed(forms, index, arrays[index].aval.shape)
    given = *arrays[:index], ad.instantiate_zeros(cotangent), *arrays[index + 1 :]
    return [transposed(*given) if i == index else None for i in range(len(arrays))]


@functools.cache
def _transposed(forms: Multilinear, index: int, shape: tuple[int, ...]) -> Multilinear:
    """The transpose is multilinear too, with the cotangent in the unknown argument's place."""

    def pull_back(form: Form, *given: jax.Array) -> jax.Array:
        zeros = jax.numpy.zeros(shape, given[index].dtype)
        _, vjp = jax.vjp(lambda x: form(*given[:index], x, *given[index + 1 :]), zeros)
        return cast(jax.Array, vjp(given[index])[0])

    return forms.map(lambda form: functools.partial(pull_back, form))


def _batch(
    arrays: Sequence[jax.Array], axes: Sequence[int | None], forms: Multilinear
) -> tuple[jax.Array, int]:
    return forms.map(lambda form: jax.vmap(form, tuple(axes)))(*arrays), 0


_primitive = Primitive("multilinear")
_primitive.def_impl(lambda *arrays, forms: forms.plain(*arrays))
_primitive.def_abstract_eval(_abstract)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(lambda *a, forms: forms.plain(*a), False))
mlir.register_lowering(_primitive, mlir.lower_fun(lambda *a, forms: forms.cpu(*a), False), "cpu")
