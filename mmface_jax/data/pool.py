"""The combinations of labels that a data set has, from which unstated conditions are drawn."""

import functools
from typing import Self

import numpy as np

from mmface_jax.data.conditions import AGE, UNKNOWN, Schema
from mmface_jax.errors import UserError

# Two labels are compared by their lift: how often they occur together, over how often they would if
# they were independent. Labels have errors, so "never" is a little above 0.
_NEVER, _RARELY = 0.01, 0.1
_EVIDENCE = 20  # A pair that is expected on fewer images may be missing by chance.


class LabelPool:
    """The distinct rows of a set of labels, each with the number of images that have it."""

    def __init__(self, schema: Schema, rows: np.ndarray, counts: np.ndarray) -> None:
        self.schema, self.rows, self.counts = schema, rows, counts
        self._discrete = len(schema.fields) - len(schema.scales)
        self._known = rows != UNKNOWN
        self._totals = np.cumsum(counts)
        self._exact = {row.tobytes(): i for i, row in enumerate(rows)} if self._known.all() else {}
        self._agreeing = functools.lru_cache(4096)(self._search)
        self._lifts = functools.cache(self._count_pairs)

    @classmethod
    def of(cls, schema: Schema, labels: np.ndarray) -> Self:
        return cls(schema, *np.unique(labels, axis=0, return_counts=True))

    def values(self, column: int) -> np.ndarray:
        """The labels that occur in a column."""
        return np.setdiff1d(self.rows[:, column], [UNKNOWN])

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draws complete rows of labels, in proportion to their frequency in the data."""
        rows: np.ndarray = self.rows[_weighted(self._totals, rng.random(count))]
        for index in np.flatnonzero((rows == UNKNOWN).any(1)):
            rows[index] = self.complete(rng, rows[index])
        return rows

    def match(self, rng: np.random.Generator, wanted: np.ndarray) -> int:
        """The index of one of the rows that contradict `wanted` least, drawn by frequency."""
        if (key := wanted.tobytes()) in self._exact:
            return self._exact[key]
        candidates = self._nearest(wanted)
        return int(candidates[_weighted(self.counts[candidates].cumsum(), rng.random())])

    def complete(self, rng: np.random.Generator, wanted: np.ndarray) -> np.ndarray:
        """Fills the unknown fields of `wanted` from the rows that agree with the rest."""
        row, chances = wanted.copy(), rng.random(len(wanted))
        candidates = self._nearest(row)
        for column in np.flatnonzero(wanted == UNKNOWN):
            if not (self.rows[:, column][candidates] != UNKNOWN).any():
                candidates = self._nearest(row, int(column))
            values = self.rows[:, column][candidates]
            totals = np.bincount(values - UNKNOWN, self.counts[candidates])[1:].cumsum()
            row[column] = _weighted(totals, chances[column])
            candidates = candidates[(values == row[column]) | (values == UNKNOWN)]
        return row

    def adapt(self, person: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Gives a person the `wanted` labels, and changes only the others that those rule out."""
        row = np.where(wanted == UNKNOWN, person, wanted)
        settled = np.flatnonzero(wanted[: self._discrete] != UNKNOWN).tolist()
        for cause in settled:  # The list grows, since one change may rule out another label.
            for column in range(self._discrete):
                lift = self._lifts(cause, column)[row[cause], row[column]]
                if column in settled or lift > _RARELY:
                    continue
                lifts = np.min([self._lifts(other, column)[row[other]] for other in settled], 0)
                usual = np.bincount(self.rows[:, column] - UNKNOWN, self.counts, len(lifts) + 1)[1:]
                if len(allowed := np.flatnonzero((lifts > _RARELY) & (usual > 0))):
                    is_age = self.schema.kinds[column] == AGE
                    costs = np.abs(allowed - row[column]) if is_age else -(lifts * usual)[allowed]
                    row[column] = allowed[costs.argmin()]
                    settled.append(column)
        return row

    def require(self, wanted: np.ndarray) -> None:
        """Refuses labels that the data never has, or never has together."""
        asked, phrase = np.flatnonzero(wanted[: self._discrete] != UNKNOWN), self.schema.phrase
        for column in asked.tolist():
            known, kind = self.values(column), self.schema.kinds[column]
            if kind and wanted[column] not in known:
                having = "aged" if kind == AGE else f"whose {kind.name} is"
                raise UserError(
                    f"This model was trained on no face {having} {kind.value(wanted[column])}. "
                    f"It knows: {', '.join(str(kind.value(label)) for label in known)}."
                )
            for other in asked[asked < column].tolist():
                if self._lifts(other, column)[wanted[other], wanted[column]] <= _NEVER:
                    raise UserError(
                        f"This model's training faces never have both "
                        f"'{phrase(other, wanted[other])}' and '{phrase(column, wanted[column])}'. "
                        "Ask for one of them."
                    )

    def _count_pairs(self, first: int, second: int) -> np.ndarray:
        """The lift of each pair of two columns' labels, or 1 where the data cannot tell."""
        both, sizes = self._known[:, first] & self._known[:, second], self.schema.sizes
        seen = np.zeros((sizes[first], sizes[second]))
        np.add.at(seen, (self.rows[both, first], self.rows[both, second]), self.counts[both])
        expected = np.outer(seen.sum(1), seen.sum(0)) / max(seen.sum(), 1)
        return np.where(expected < _EVIDENCE, 1, seen / expected.clip(_EVIDENCE))

    def _nearest(self, wanted: np.ndarray, knowing: int | None = None) -> np.ndarray:
        """The rows with the fewest other attributes and groups, and of those the closest scales."""
        candidates = self._agreeing(wanted[: self._discrete].tobytes(), knowing)
        if not len(asked := self._discrete + np.flatnonzero(wanted[self._discrete :] != UNKNOWN)):
            return candidates
        levels = self.rows[candidates][:, asked]
        gaps = np.where(levels == UNKNOWN, 0, np.abs(levels - wanted[asked])).sum(1)
        return np.asarray(candidates[gaps == gaps.min()])

    def _search(self, key: bytes, knowing: int | None) -> np.ndarray:
        wanted, rows = np.frombuffer(key, np.int8), self.rows[:, : self._discrete]
        conflicts = ((rows != wanted) & (rows != UNKNOWN) & (wanted != UNKNOWN)).sum(1)
        if knowing is not None:
            conflicts[~self._known[:, knowing]] = len(wanted) + 1
        return np.flatnonzero(conflicts == conflicts.min())


def _weighted(totals: np.ndarray, chance: float | np.ndarray) -> np.ndarray:
    """Turns uniform numbers into indices, given the running totals of their weights."""
    return np.asarray(totals.searchsorted(chance * totals[-1], side="right"))
