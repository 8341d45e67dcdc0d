"""The `mmface` program."""

import json
import logging
import sys
from collections.abc import Sequence

from mmface_jax.cli import commands, process
from mmface_jax.cli.parser import parse
from mmface_jax.config.files import load_config
from mmface_jax.errors import Diverged, UserError


class _Messages(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_messages() -> None:
    log = logging.getLogger("mmface_jax")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)


def main(arguments: Sequence[str] | None = None) -> int:
    request = parse(sys.argv[1:] if arguments is None else arguments)
    show_messages()
    process.keep_freed_memory()
    process.ignore_abandoned_writes()
    if request.command != "train":
        process.use_one_tpu_chip()
    try:
        if request.command != "train" and getattr(request, "config", None):
            load_config(request.config)  # It registers the user's own method.
        result = getattr(commands, request.command)(request)
    except (UserError, OSError, Diverged) as error:
        print(f"mmface: {error}", file=sys.stderr)
        return 1 if isinstance(error, Diverged) else 2
    except KeyboardInterrupt:
        return 130
    if text := json.dumps(result.data) if request.json else result.text:
        print(text.encode(errors="replace").decode())  # A file's name may not be UTF-8.
    return int(result.status)


if __name__ == "__main__":
    sys.exit(main())
