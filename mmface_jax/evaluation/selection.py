"""Chooses the metrics to compute, and makes sure that their weights can be had."""

import logging

from mmface_jax.config.names import listed
from mmface_jax.errors import UserError
from mmface_jax.evaluation.networks import dinov2, inception, lpips, resnet
from mmface_jax.faces.detect import YUNET
from mmface_jax.faces.recognise import SFACE
from mmface_jax.io.weights import MissingWeights, Weights

log = logging.getLogger(__name__)

# Matching comes first, so that a model that cannot translate is refused before any slow work.
_WEIGHTS: dict[str, tuple[Weights, ...]] = {
    "matching": (SFACE, YUNET, lpips.WEIGHTS),
    "fid": (inception.WEIGHTS,),
    "dinov2": (dinov2.WEIGHTS,),
    "lpips": (lpips.WEIGHTS,),
    "attributes": (resnet.WEIGHTS,),
    "consistency": (),
    "identity": (SFACE,),
    "memorisation": (),
}
NEED_A_MODEL = ("matching", "consistency", "identity")


def named(text: str) -> list[str]:
    names = listed(text.lower())
    if unknown := [name for name in names if name not in _WEIGHTS]:
        raise UserError(f"There is no '{unknown[0]}' metric. Choose from: {', '.join(_WEIGHTS)}.")
    return names


def choose(asked: list[str], unsuited: set[str], own_inception: bool) -> list[str]:
    """The `asked` metrics, or by default all but matching, less those that are `unsuited`."""
    wanted = {*asked} or _WEIGHTS.keys() - {"matching"}
    # A script that was written for an earlier version may run where nothing can be downloaded.
    if not asked and not available(dinov2.WEIGHTS, "The 'dinov2' metric is left out."):
        wanted.remove("dinov2")
    chosen = [name for name in _WEIGHTS if name in wanted - unsuited]
    for name in chosen:
        try:
            for weights in () if name == "fid" and own_inception else _WEIGHTS[name]:
                weights.path()
        except MissingWeights as error:
            others = ",".join(other for other in chosen if other != name)
            raise MissingWeights(
                f"{error} Or go without '{name}': --metrics {others or 'memorisation'}"
            ) from None
    return chosen


def available(weights: Weights, otherwise: str) -> bool:
    try:
        return bool(weights.path())
    except MissingWeights as error:
        log.warning("%s %s", otherwise, error)
        return False
