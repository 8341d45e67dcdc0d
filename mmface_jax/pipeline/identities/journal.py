"""The people whom an unfinished command has written, from which it resumes."""

import hashlib
from pathlib import Path

import numpy as np

from mmface_jax.io import files
from mmface_jax.pipeline.identities.search import Person

EMBEDDING = 128


class Journal:
    """A digest of the request, followed by a record of fixed size for each person."""

    def __init__(self, path: Path, grid: np.ndarray, *request: object) -> None:
        self.path = path
        self._header = hashlib.sha256(ascii((grid.tolist(), request)).encode()).digest()
        self._record = np.dtype([
            ("labels", "i1", grid.shape), ("embedding", "<f4", EMBEDDING),
            ("likeness", "<f4", len(grid)), ("nearest", "<f4"), ("lookalikes", "<i4"),
            ("unsteady", "<i4"),
        ])  # fmt: skip

    @property
    def is_begun(self) -> bool:
        """Whether the file is there, and was begun for the same request."""
        return self.path.is_file() and self.path.read_bytes().startswith(self._header)

    def open(self) -> np.ndarray:
        """Begins the file, or drops a record that a kill cut short. It returns the whole ones."""
        records = self.read() if self.is_begun else np.empty(0, self._record)
        files.write_bytes(self.path, self._header + records.tobytes())
        return records

    def read(self) -> np.ndarray:
        body = self.path.read_bytes()[len(self._header) :]
        return np.frombuffer(body, self._record, len(body) // self._record.itemsize)

    def add(self, person: Person) -> None:
        record = tuple(getattr(person, name) for name in self._record.names or ())
        with files.writing(self.path), self.path.open("ab") as file:
            file.write(np.array(record, self._record).tobytes())
