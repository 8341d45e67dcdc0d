"""Folders in a bucket, which are read and written through fsspec as local copies.

Training maps its data into memory and Orbax commits a checkpoint by renaming it. A bucket can do
neither, which is why the paths are not simply handed to those libraries.
"""

import contextlib
import functools
import re
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from mmface_jax.errors import UserError
from mmface_jax.io import files

_SCHEMES = ("gs", "file")
# Each of these files marks its folder as complete, so it is uploaded after the rest.
_CHECKPOINT = "_CHECKPOINT_METADATA"
_MARKERS = {"run.json", "model.json", "prepared.json", _CHECKPOINT}
_WRITER = ".writer"
_PIXELS = ".u8"
RETRY_SECONDS = (1, 4, 15)
PREPARE_FIRST = (
    "Faces in a bucket must be prepared: run `mmface prepare`, and copy its --out there."
)

_Stamp = tuple[int, object]
"""A file's size and its time of change."""


class BucketError(UserError):
    """A transfer failed, and may succeed later."""


def is_url(text: object) -> bool:
    return "://" in str(text)


class LocalCopy:
    """`folder` stands for `url`. By default it is a temporary one, removed with this object."""

    def __init__(self, url: str, folder: Path | None = None) -> None:
        import fsspec  # Slow to import.

        if (scheme := url.partition("://")[0]) not in _SCHEMES:
            raise UserError(f"{url} cannot be opened. Give a local path, or one with gs://.")
        self.url = url.rstrip("/")
        with self._trying("opened"):
            self._store, self._root = fsspec.url_to_fs(self.url)
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix="mmface-"), "copy")
            weakref.finalize(self, shutil.rmtree, folder.parent, ignore_errors=True)
        self.folder, self.on_disk = folder, Path(self._root) if scheme == "file" else None
        self._fetched: dict[str, _Stamp] = {}  # The bucket's stamp of each fetched file.
        self._synced: dict[str, _Stamp | None] = {}  # The local stamp at the last transfer.
        self._is_writer = False

    def pull(self, skip: tuple[str, ...] = (), pixels: bool = True) -> None:
        """Updates the copy, except for names that start with one of `skip`.

        Without `pixels`, prepared data's large files are left for `fetch`.
        """
        with self._trying("read"):
            listed = self._list()
            whole = _complete(listed)
            ends = () if pixels else _PIXELS
            wanted = (name for name in whole if not (name.startswith(skip) or name.endswith(ends)))
            fresh = [name for name in wanted if self._fetched.get(name) != listed[name]]
            _each(self._fetch, fresh)
        for name in self._fetched.keys() - whole:
            shutil.rmtree(self.folder / (_checkpoint_of(name) or name), ignore_errors=True)
            (self.folder / name).unlink(missing_ok=True)
            del self._fetched[name]
        self._fetched.update({name: listed[name] for name in fresh})
        self._synced = {**dict.fromkeys(listed.keys() - whole), **self._stamps()}

    def fetch(self, path: Path) -> None:
        """Downloads one file of the copy, unless it is there."""
        if not path.exists():
            with self._trying("read"):
                self._fetch(path.relative_to(self.folder).as_posix())

    def recover_or_pull(self) -> None:
        """Keeps an earlier writer's copy if that writer was the last, since it may be newer."""
        with self._trying("read"):
            self._is_writer = self._holds_token()
            listed = self._list() if self._is_writer else {}
        if not self._is_writer:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.pull()
        stamps, whole = self._stamps(), _complete(listed)
        for name in filter(_checkpoint_of, listed):
            self._synced[name] = stamps.get(name) if name in whole else None

    def push(self) -> None:
        """Uploads what has changed, and tries again a few times if that fails."""
        for seconds in RETRY_SECONDS:
            with contextlib.suppress(BucketError):
                return self._push()
            time.sleep(seconds)
        return self._push()

    def finish(self) -> None:
        """Removes the copy, but only once the bucket has all that this writer wrote."""
        try:
            if self._is_writer:
                self.push()
        except BucketError as error:
            raise BucketError(
                f"{error} The run is kept in {self.folder}. Repeat the command to upload it."
            ) from error
        (self.folder / _WRITER).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _push(self) -> None:
        """The order leaves the bucket with a whole run, wherever the upload is cut off.

        A bucket has no locks. The first push makes this the writer, and an earlier one then stops.
        """
        stamps = self._stamps()
        changed = [name for name, stamp in stamps.items() if self._synced.get(name) != stamp]
        with self._trying("written"):
            if not self._is_writer:
                files.write_text(self.folder / _WRITER, uuid.uuid4().hex)
                self._send(_WRITER)
            self._is_writer = self._holds_token()
            if not self._is_writer:
                raise UserError(f"Another process has taken over {self.url}, so this one stops.")
            self._synced.update(dict.fromkeys(changed))  # These may arrive only in part.
            _each(self._send, (name for name in changed if not _is_marker(name)))
            for name in sorted(filter(_is_marker, changed), key=lambda name: -name.count("/")):
                self._send(name)
            self._synced.update(stamps)
            gone = self._synced.keys() - stamps.keys()
            for name in sorted(gone, key=_is_marker, reverse=True):
                with contextlib.suppress(FileNotFoundError):
                    self._store.rm_file(f"{self._root}/{name}")
            # Some stores have real folders, and an empty one would pass for a checkpoint.
            for name in {*map(_checkpoint_of, gone)} - {*map(_checkpoint_of, stamps), ""}:
                with contextlib.suppress(FileNotFoundError):
                    self._store.rm(f"{self._root}/{name}", recursive=True)
        self._synced = dict(stamps)

    def _holds_token(self) -> bool:
        self._store.invalidate_cache()
        try:
            own = (self.folder / _WRITER).read_bytes()
            return bool(self._store.cat_file(f"{self._root}/{_WRITER}") == own)
        except FileNotFoundError:
            return False

    def _list(self) -> dict[str, _Stamp]:
        self._store.invalidate_cache()
        exists = self._store.exists(self._root)
        top = {PurePosixPath(name).name for name in self._store.ls(self._root)} if exists else set()
        if not top & _MARKERS:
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

    def _stamps(self) -> dict[str, _Stamp]:
        paths = {path.relative_to(self.folder).as_posix(): path for path in self.folder.rglob("*")}
        stats = {n: path.stat() for n, path in paths.items() if _is_visible(n) and path.is_file()}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def _fetch(self, name: str) -> None:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}")
        self._store.get_file(f"{self._root}/{name}", str(partial))
        partial.replace(path)

    def _send(self, name: str) -> None:
        path, address = self.folder / name, f"{self._root}/{name}"
        if self.on_disk:  # A bucket shows a file only once it is whole, and a disk needs help.
            (target := self.on_disk / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, partial := target.with_name(f".{target.name}.partial"))
            partial.replace(target)
        elif name.endswith(_PIXELS):
            self._store.put_file(str(path), address)
        else:  # It is read at once, because a log may grow meanwhile.
            self._store.pipe_file(address, path.read_bytes())

    @contextlib.contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except ImportError:
            raise UserError('gs:// needs gcsfs. Install it: pip install ".[gcs]"') from None
        except Exception as error:  # Each storage library has its own kinds.
            raise BucketError(f"{self.url} cannot be {verb} ({repr(error)[:300]}).") from error


reader = functools.cache(LocalCopy)
"""The copy of a URL for reading, which lasts until `forget` or the end of the process."""


def fetched(path: str | Path, skip: tuple[str, ...] = (), pixels: bool = True) -> Path:
    """A local path as it is, or the up-to-date copy of a URL. See `LocalCopy.pull`."""
    if not is_url(path):
        return Path(path)
    (copy := reader(str(path))).pull(skip, pixels)
    return copy.folder


def forget() -> None:
    reader.cache_clear()


def _each(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, names))


def _complete(names: Iterable[str]) -> set[str]:
    """Leaves out the files of checkpoints whose upload was cut off."""
    names = set(names)
    return {n for n in names if not (f := _checkpoint_of(n)) or f + _CHECKPOINT in names}


def _is_marker(name: str) -> bool:
    return PurePosixPath(name).name in _MARKERS


def _is_visible(name: str) -> bool:
    return not any(part.startswith(".") or not part for part in name.split("/"))


def _checkpoint_of(name: str) -> str:
    """The checkpoint folder that holds a file, with its last slash, or else nothing."""
    found = re.match(r"(encoders/[^/]+/)?checkpoints/\d+/", name)
    return found[0] if found else ""
