"""How programs are compiled and given memory."""

import ctypes
import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # The first pass drops `winograd`'s barriers, and the second splits short sums in two.
    "xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter",
}
# Measured per JAX release, since XLA rejects an option that it does not know.
_ONLY_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_CPU_OPTIONS_BY_RELEASE: dict[str, dict[str, Any]] = {
    "0.10.2": {**_ONLY_PRODUCTS, "xla_cpu_use_fusion_emitters": False},
    "0.11.2": _ONLY_PRODUCTS,
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# The heap may hold several copies of a block, which larger ones cannot afford.
_LARGEST_KEPT = 2**31 - 1


def cache_folder() -> Path:
    """Where results that can be recomputed are kept."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MMFACE_CACHE") or base / "mmface")


@functools.cache
def configure() -> None:
    """Keeps compiled programs on disk, and freed memory in the process.

    XLA allocates a step's scratch memory afresh on every call. By default glibc hands such large
    blocks straight back to the kernel, and faulting them in again costs more than some layers.
    It works best before JAX has started its threads.
    """
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):  # Older versions refuse it.
            mallopt(_M_ARENA_MAX, 1)
            mallopt(_M_TRIM_THRESHOLD, -1)  # Never.


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the compiler options that suit the backend. It cannot be nested."""
    configure()
    on_cpu = _CPU_OPTIONS | _CPU_OPTIONS_BY_RELEASE.get(jax.__version__, {})
    tuned = on_cpu if jax.default_backend() == "cpu" else None
    return jax.jit(function, compiler_options=tuned, **options)
