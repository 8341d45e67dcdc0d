"""Takes over the files that Gradio receives."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mmface_jax import UserError


@contextlib.contextmanager
def claimed(upload: str, folder: Path) -> Iterator[Path]:
    """Moves an upload into a new folder of its own, which is removed if the block fails.

    Gradio files uploads by their content, so two pages could otherwise share one.
    """
    source, own = Path(os.path.realpath(upload)), Path(tempfile.mkdtemp(dir=folder))
    path = own / source.name
    try:
        # The browser names the path, so it must be checked to be one of Gradio's uploads.
        if source.parent.parent != folder.parent.resolve() or not source.is_file():
            raise UserError("The file did not arrive. Choose it again.")
        source.rename(path)
        with contextlib.suppress(OSError):
            source.parent.rmdir()
        yield path
    except BaseException as error:
        shutil.rmtree(own)
        if isinstance(error, UserError):
            raise UserError(plain(error, path)) from None
        raise


def plain(error: UserError, upload: Path) -> str:
    """A message in the page's words, which names an upload as its owner knows it."""
    text = str(error).replace(str(upload), upload.name)
    text = text.replace("add --aligned", 'tick "Already cropped"')
    text = text.replace("as `mmface generate` wrote it", "that was saved here or generated")
    return text.replace("use `mmface edit`", 'use "Age and edit"')
