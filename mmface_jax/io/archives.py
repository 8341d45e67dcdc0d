"""Refusing zip files that are unsafe to read."""

import zipfile
from pathlib import PureWindowsPath

from mmface_jax.errors import UserError

MAX_MEMBER_BYTES = 2**30
MAX_EXPANSION = 200
_HARMLESS_BYTES = 2**26


def check_archive(name: str, archive: zipfile.ZipFile) -> None:
    """Judges by the zip's directory alone. `zipfile` never reads past the sizes stated there."""
    members = archive.infolist()
    for member in members:
        path = PureWindowsPath(member.filename)
        if path.anchor or ".." in path.parts:
            raise UserError(f"{name} holds '{member.filename}', which points outside its folder.")
        if member.flag_bits & 1:
            raise UserError(f"{name} needs a password. Unpack it, and give the folder.")
        if member.file_size > MAX_MEMBER_BYTES:
            raise UserError(f"{name} holds '{member.filename}', which expands to over 1 GiB.")
    size = sum(member.file_size for member in members)
    packed = archive.start_dir + 1
    if size > max(_HARMLESS_BYTES, MAX_EXPANSION * packed):
        raise UserError(
            f"{name} expands {size // packed} times, to {size >> 20} MiB. "
            f"The limit is {MAX_EXPANSION} times."
        )
