"""The options of XLA's CPU compiler that the fast forms rely on."""

import jax

_ALWAYS: dict[str, object] = {
    "xla_cpu_prefer_vector_width": 512,
    # The first pass drops `winograd`'s barriers, and the second splits short sums in two.
    "xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter",
}
# These are measured per JAX release, since XLA rejects an option that it does not know.
_ONLY_PRODUCTS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_BY_RELEASE: dict[str, dict[str, object]] = {
    "0.10.2": {**_ONLY_PRODUCTS, "xla_cpu_use_fusion_emitters": False},
    "0.11.2": {**_ONLY_PRODUCTS},
}


def compiler_options() -> dict[str, object]:
    return _ALWAYS | _BY_RELEASE.get(jax.__version__, {})
