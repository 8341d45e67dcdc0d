"""The per-user cache folder."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A sub-folder of the cache. Only its owner may open it, since it may describe real faces."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("MMFACE_CACHE") or base / "mmface", name)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder
