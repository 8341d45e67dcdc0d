"""Attribute accuracies and errors, from the attribute classifier's logits."""

import numpy as np
from scipy.special import expit

from mmface_jax.data.conditions import UNKNOWN, Schema


def accuracies(
    schema: Schema, logits: np.ndarray, labels: np.ndarray, training: np.ndarray
) -> dict[str, float | None]:
    """Balanced accuracy per attribute, and for each group exact and off-by-one accuracy.

    An attribute counts as present when the judge finds it likelier than it is in the `training`
    labels, which is the threshold that balanced accuracy calls for. None means too few labels.
    """
    result: dict[str, float | None] = {}
    for column, name in enumerate(schema.attributes):
        yes, no = ((training[:, column] == value).sum() + 1 for value in (1, 0))
        said = logits[:, column] > np.log(yes / no)
        hits = [said[labels[:, column] == value] == value for value in (0, 1)]
        result[name] = float(np.mean([h.mean() for h in hits])) if all(map(len, hits)) else None
    start = len(schema.attributes)
    for column, group in enumerate(schema.groups, start):
        said = logits[:, start : start + len(group.values)].argmax(1)
        errors = np.abs(said - labels[:, column])[labels[:, column] != UNKNOWN]
        for name, allowed in ((f"{group.name} group", 0), (f"{group.name} within one group", 1)):
            result[name] = float((errors <= allowed).mean()) if len(errors) else None
        start += len(group.values)
    return result


def score_error(real: np.ndarray, generated: np.ndarray, splits: int = 5) -> dict[str, float]:
    """Att2MFace's Table IV: the squared gap between paired images' scores, given their logits."""
    errors = np.square(expit(real) - expit(generated)).mean(1)
    means = [part.mean() for part in np.array_split(errors, min(splits, len(errors)))]
    return {"mean": float(np.mean(means)), "deviation": float(np.std(means)), "pairs": len(errors)}
