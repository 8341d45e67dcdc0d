"""Folders in a bucket, which are worked on as temporary local copies."""

import contextlib
import functools
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

from mmface_jax.errors import UserError

_SCHEMES = ("gs", "file")
# A bucket cannot rename a folder. Each of these vouches for its own, so it goes up last.
_CHECKPOINT = "_CHECKPOINT_METADATA"
_SEALS = {"run.json", "model.json", "prepared.json", _CHECKPOINT}
_WRITER = ".writer"
PREPARE_FIRST = (
    "Faces in a bucket must be prepared: run `mmface prepare`, and copy its --out there."
)


def is_url(text: object) -> bool:
    return "://" in str(text)


class Mirror:
    """`folder` stands for `url`, and is removed with this object."""

    def __init__(self, url: str) -> None:
        import fsspec  # Slow to import.

        if (scheme := url.partition("://")[0]) not in _SCHEMES:
            raise UserError(f"{url} cannot be opened. Give a local path, or one with gs://.")
        self.url, options = url.rstrip("/"), {"auto_mkdir": True} if scheme == "file" else {}
        with self._trying("opened"):
            self._store, self._root = fsspec.url_to_fs(self.url, **options)
        scratch = tempfile.mkdtemp(prefix="mmface-")
        self.close = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self.folder = Path(scratch, "copy")
        self._remote: dict[str, Any] = {}  # What the bucket said of each file that was fetched.
        self._local: dict[str, tuple[int, int] | None] = {}  # Each file as last fetched or sent.
        self.token = b""  # What names this writer, once it has written.
        self.on_disk = Path(self._root) if scheme == "file" else None

    def pull(self, skip: tuple[str, ...] = ()) -> None:
        """Brings the copy up to date, but for names that start with one of `skip`."""
        with self._trying("read"):
            listed = self._list()
            sealed = {name.removesuffix(_CHECKPOINT) for name in listed}
            whole = {n for n in listed if _checkpoint_of(n) in sealed or not _checkpoint_of(n)}
            wanted = (name for name in whole if not name.startswith(skip))
            fresh = [name for name in wanted if self._remote.get(name) != listed[name]]
            _each(self._fetch, fresh)
        for name in self._remote.keys() - whole:
            shutil.rmtree(self.folder / (_checkpoint_of(name) or name), ignore_errors=True)
            (self.folder / name).unlink(missing_ok=True)
            del self._remote[name]
        self._remote.update({name: listed[name] for name in fresh})
        self._local = dict.fromkeys(listed.keys() - whole) | self._stamps()

    def push(self) -> None:
        """Sends what has changed, in an order that a kill cannot leave inconsistent.

        A bucket has no locks. The first push makes this the writer, and an earlier one then stops.
        """
        stamps = self._stamps()
        changed = [name for name, stamp in stamps.items() if self._local.get(name) != stamp]
        with self._trying("written"):
            if not self.token:
                self.token = uuid.uuid4().hex.encode()
                self._store.pipe_file(f"{self._root}/{_WRITER}", self.token)
            self._store.invalidate_cache()
            if self._store.cat_file(f"{self._root}/{_WRITER}") != self.token:
                raise UserError(f"Another process has taken over {self.url}, so this one stops.")
            _each(self._send, (name for name in changed if not _is_seal(name)))
            for name in sorted(filter(_is_seal, changed), key=lambda name: -name.count("/")):
                self._send(name)
            gone = self._local.keys() - stamps.keys()
            for name in sorted(gone, key=_is_seal, reverse=True):
                self._store.rm_file(f"{self._root}/{name}")
            # Some stores have real folders, and an empty one would pass for a checkpoint.
            for name in {*map(_checkpoint_of, gone)} - {*map(_checkpoint_of, stamps), ""}:
                with contextlib.suppress(FileNotFoundError):
                    self._store.rm(f"{self._root}/{name}", recursive=True)
        self._local = dict(stamps)

    def _list(self) -> dict[str, Any]:
        self._store.invalidate_cache()
        exists = self._store.exists(self._root)
        top = {PurePosixPath(name).name for name in self._store.ls(self._root)} if exists else set()
        if not top & _SEALS:
            if any(map(_is_visible, top - {PurePosixPath(self._root).name})) and _WRITER not in top:
                raise UserError(
                    f"{self.url} is not empty, and holds no run, export or prepared data. A new "
                    f"run needs an empty folder. {PREPARE_FIRST}"
                )
            return {}
        found = self._store.find(self._root, detail=True).items()
        listed = {
            name.removeprefix(f"{self._root}/"): (info["size"], info.get("mtime"))
            for name, info in found
            if not name.endswith("/")
        }
        return {name: stamp for name, stamp in listed.items() if _is_visible(name)}

    def _stamps(self) -> dict[str, tuple[int, int]]:
        paths = {path.relative_to(self.folder).as_posix(): path for path in self.folder.rglob("*")}
        stats = {n: path.stat() for n, path in paths.items() if _is_visible(n) and path.is_file()}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def _fetch(self, name: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self._store.get_file(f"{self._root}/{name}", str(self.folder / name))

    def _send(self, name: str) -> None:
        # As a stream, since a log may grow while it is sent.
        path, address = self.folder / name, f"{self._root}/{name}"
        with path.open("rb") as source, self._store.open(address, "wb") as target:
            shutil.copyfileobj(source, target)

    @contextlib.contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except ImportError:
            raise UserError(
                'gs:// needs gcsfs. Install it: pip install "mmface_jax[gcs]"'
            ) from None
        except Exception as error:  # Each storage library has its own kinds.
            raise UserError(f"{self.url} cannot be {verb} ({repr(error)[:300]}).") from error


_readers = functools.cache(Mirror)


def fetched(path: str | Path, skip: tuple[str, ...] = ()) -> Path:
    """A local path as it is, or a copy of a URL that lasts until `forget` or the process's end."""
    if not is_url(path):
        return Path(path)
    mirror = _readers(str(path))
    mirror.pull(skip)
    return mirror.folder


def forget() -> None:
    _readers.cache_clear()


def _each(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, names))


def _is_seal(name: str) -> bool:
    return PurePosixPath(name).name in _SEALS


def _is_visible(name: str) -> bool:
    return not any(part.startswith(".") or not part for part in name.split("/"))


def _checkpoint_of(name: str) -> str:
    """The checkpoint's folder that a file is in, with its last slash, or nothing."""
    found = re.match(r"(encoders/[^/]+/)?checkpoints/\d+/", name)
    return found[0] if found else ""
