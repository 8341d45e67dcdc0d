"""Attribute accuracies and errors, from the attribute classifier's logits."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from mmface_jax.data.conditions import AGE, UNKNOWN, Schema

_NEAR = 0.3  # 15% of a scale, which is encoded from -1 to 1.


def accuracies(
    schema: Schema, logits: np.ndarray, labels: np.ndarray, training: np.ndarray
) -> dict[str, float | None]:
    """Balanced accuracy per attribute and group, and how often an age or a scale is close.

    An attribute counts as present when the judge finds it likelier than it is in the `training`
    labels, which is the threshold that balanced accuracy calls for. None means too few labels.
    """
    result: dict[str, float | None] = {}
    for column, name in enumerate(schema.attributes):
        yes, no = ((training[:, column] == value).sum() + 1 for value in (1, 0))
        said = logits[:, column] > np.log(yes / no)
        hits = [said[labels[:, column] == value] == value for value in (0, 1)]
        result[name] = float(np.mean([h.mean() for h in hits])) if all(map(len, hits)) else None
    for group in schema.groups:
        column = schema.column(group.name)
        said, truth = logits[:, schema.spans[column]], labels[:, column]
        if group == AGE:
            errors = np.abs(said.argmax(1) - truth)[truth != UNKNOWN]
            result |= {"age group": _mean(errors == 0), "age within one group": _mean(errors <= 1)}
            continue
        usual = (training[:, column, None] == np.arange(len(group.values))).sum(0) + 1
        right = (said - np.log(usual)).argmax(1) == truth
        result[group.name] = _mean([right[truth == x].mean() for x in set(truth) - {UNKNOWN}])
    for scale in schema.scales:
        column = schema.column(scale.name)
        errors = np.abs(logits - schema.encode(labels))[:, schema.spans[column]]
        result[f"{scale.name} within 15%"] = _mean(errors[labels[:, column] != UNKNOWN] <= _NEAR)
    return result


def _mean(values: ArrayLike) -> float | None:
    return float(np.mean(np.asarray(values))) if np.size(values) else None


def score_error(real: np.ndarray, generated: np.ndarray, splits: int = 5) -> dict[str, float]:
    """Att2MFace's Table IV: the squared gap between paired images' scores, given their logits."""
    errors = np.square(expit(real) - expit(generated)).mean(1)
    means = [part.mean() for part in np.array_split(errors, min(splits, len(errors)))]
    return {"mean": float(np.mean(means)), "deviation": float(np.std(means)), "pairs": len(errors)}
