"""A folder, a zip or a tar, presented as one list of files."""

import functools
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from mmface_jax.errors import UserError
from mmface_jax.io import archives, images

# A run or prepared data kept inside its source is not part of that source.
_OUR_FOLDERS = {"run.json", "prepared.json"}
_DOWNLOAD = re.compile(r"img_align_celeba\.zip|(imdb_(\d|meta|crop)|wiki_crop|wiki)\.tar")


def _is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def basename(name: str) -> str:
    return name.rpartition("/")[2]


def without_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in images.SUFFIXES else name


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _is_image(name: str) -> bool:
    return without_suffix(name) != name


def _members(path: Path, prefix: str = "") -> Iterator[tuple[str, archives.Member]]:
    for member in archives.list_members(path):
        parts = [part for part in member.name.replace("\\", "/").split("/") if part != "."]
        if parts and parts[-1] and not any(map(_is_junk, parts)):
            yield prefix + "/".join(parts), member


class Tree:
    """Files by their relative names, written with forward slashes. Junk is left out.

    An archive inside a folder appears as a sub-folder of the same name, if the folder has no
    loose images, or if it is one of CelebA's or IMDB-WIKI's downloads and is not unpacked.

    Attributes:
        stamps: Each file's size and date or checksum, in order of name. A tar, or any
            archive inside a folder, counts as one file here.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, archives.Member] = {}
        if path.is_dir():
            self.stamps = dict(sorted(self._walk(str(path), "", frozenset())))
        elif path.suffix.lower() == ".tar":
            self.stamps = {path.name: _stamp(path.stat())}
        else:
            self._members.update(_members(path))
            self.stamps = {name: self._members[name].stamp for name in sorted(self._members)}

    @functools.cached_property
    def names(self) -> list[str]:
        """Every file. It is lazy because listing a large tar is slow, and `stamps` needs none."""
        if not self.path.is_dir():
            self._members = self._members or dict(_members(self.path))
            return sorted(self._members)
        names = set(self.stamps)
        loose = [name for name in self.stamps if _is_image(name)]
        for name in self.stamps:
            if not name.lower().endswith(archives.SEEKABLE):
                continue
            stem = os.path.splitext(name)[0]
            known = _DOWNLOAD.fullmatch(basename(name).lower())
            if not loose or (known and not any(f"{basename(stem)}/" in path for path in loose)):
                self._members.update(_members(self.path / name, f"{stem}/"))
                names.remove(name)
        return sorted({*names, *self._members})

    @functools.cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if _is_image(name)]

    @property
    def unread_archives(self) -> list[str]:
        suffixes = (*archives.SEEKABLE, *archives.UNSEEKABLE)
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def named(self, *names: str) -> str | None:
        """The least deep file that has one of these lower-case names."""
        found = (name for name in self.names if basename(name).lower() in names)
        return min(found, key=lambda name: name.count("/"), default=None)

    def read(self, name: str) -> bytes:
        try:
            if name in self._members:
                return self._members[name].read()
            with open(os.path.join(self.path, name), "rb") as file:
                return file.read()
        except (OSError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise UserError(f"{name} cannot be read ({error})") from None

    def _walk(self, folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, str]]:
        real = os.path.realpath(folder)
        entries = [] if real in above else list(os.scandir(folder))
        if prefix and any(entry.name in _OUR_FOLDERS for entry in entries):
            return
        for entry in entries:
            if _is_junk(entry.name):
                continue
            if entry.is_dir():
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file():
                yield prefix + entry.name, _stamp(entry.stat())
