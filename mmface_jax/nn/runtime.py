"""How the package's programs are compiled."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import jax

from mmface_jax.config.cache import cache_folder
from mmface_jax.nn.cpu.options import compiler_options

P = ParamSpec("P")
Result = TypeVar("Result")


@functools.cache
def cache_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has chosen a folder for it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # A read-only home only makes each start slower.
            jax.config.update("jax_compilation_cache_dir", os.fspath(cache_folder("programs")))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def jit(function: Callable[P, Result], **options: Any) -> Callable[P, Result]:
    """`jax.jit` with the compiler options that suit the backend. It cannot be nested.

    Products of float32 arrays keep full precision, where an accelerator would by default round
    their inputs to TF32 or bfloat16. Mixed precision casts to bfloat16 explicitly instead.
    """
    cache_programs()

    @functools.wraps(function)
    def exact(*arguments: P.args, **keywords: P.kwargs) -> Result:
        with jax.default_matmul_precision("float32"):
            return function(*arguments, **keywords)

    tuned = compiler_options() if jax.default_backend() == "cpu" else None
    return cast(Callable[P, Result], jax.jit(exact, compiler_options=tuned, **options))
