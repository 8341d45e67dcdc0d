"""Reading the split and the modality from folder names, such as "Training sketch"."""

import functools
import posixpath
import re
from collections.abc import Sequence

from mmface_jax.config.names import fold

VISIBLE, SKETCH = "visible", "sketch"
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "val", "valid", "validation"), "test"),
}
_MODALITIES = {
    **dict.fromkeys(("visible", "vis", "photo", "photos", "rgb"), VISIBLE),
    **dict.fromkeys(("sketch", "sketches", "drawing", "drawings"), SKETCH),
    **dict.fromkeys(("nir", "nearir", "nearinfrared"), "nir"),
    **dict.fromkeys(("ir", "infrared"), "infrared"),
    **dict.fromkeys(("thermal", "lwir"), "thermal"),
    "depth": "depth",
}
_FILLERS = {"image", "images", "img", "imgs", "face", "faces", "data", "set", "cropped", "aligned"}


@functools.lru_cache(1024)
def parse(folder: str) -> tuple[str, str]:
    """Returns the split that a folder's name states, if any, and the rest of the name, folded."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z\d]*", folder)]
    split = next((SPLITS[word] for word in words if word in SPLITS), "")
    return split, "".join(word for word in words if word not in SPLITS and word not in _FILLERS)


def folder_modality(folder: str) -> str:
    """The usual name of the modality that a folder is named after, if any."""
    return _MODALITIES.get(parse(folder)[1].rstrip("0123456789"), "")


def is_named_after(folder: str, modality: str) -> bool:
    return fold(modality) in (fold(folder), parse(folder)[1], folder_modality(folder))


def folder_splits(names: Sequence[str]) -> list[str]:
    """The split that each file's folders state, if any.

    A longer name than "test" counts only if another folder says "train", because "Val Kilmer" is
    a person. Folders that hold every file say nothing.
    """
    paths = [name.split("/")[:-1] for name in names]
    shared = len(posixpath.commonprefix(paths))
    exact = [next((SPLITS[f.lower()] for f in path if f.lower() in SPLITS), "") for path in paths]
    worded = [
        split or next(filter(None, (parse(folder)[0] for folder in path[shared:])), "")
        for split, path in zip(exact, paths, strict=True)
    ]
    return worded if "train" in worded and not {"train", "test"} <= {*exact} else exact
