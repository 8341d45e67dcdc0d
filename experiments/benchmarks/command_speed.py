"""Times each command from start to exit, on small and large inputs that it makes for itself.

    python -m experiments.benchmarks.command_speed

The cache of compiled programs starts empty, and the commands share it in this order.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import mmface_jax
from experiments import typeset
from mmface_jax.pipeline import demo_data

COMMANDS = [
    "--help",
    "info",
    "export bundled",
    "generate --count 8",
    "generate --count 5000",
    "interpolate --attribute Smiling --frames 24",
    "interpolate --seeds 1,2,3 --frames 500",
    "age 450px.jpg",
    "age 12MP.jpg",
    "edit 450px.jpg --attributes Eyeglasses",
    "edit 12MP.jpg --attributes Eyeglasses",
    "evaluate --data faces --samples 50 --metrics fid,lpips,consistency,identity,memorisation",
    "evaluate --data faces --samples 400 --metrics fid,lpips,consistency,identity,memorisation",
]


def make_inputs(folder: Path) -> None:
    demo_data.write(folder / "faces")
    face = Image.fromarray(mmface_jax.load().generate(age=25, count=1)["visible"][0])
    for name, size in {"450px": (450, 450), "12MP": (4000, 3000)}.items():
        photo, side = Image.new("RGB", size, "grey"), size[1] // 2
        photo.paste(face.resize((side, side)), (side // 2, side // 2))
        photo.save(folder / f"{name}.jpg")


def seconds(command: str, folder: Path) -> str:
    words = command.split()
    if words[0] not in ("--help", "info"):
        words += ["--force", "--out", "out.gif" if words[0] == "interpolate" else words[0]]
    start, environment = time.perf_counter(), {**os.environ, "MMFACE_CACHE": str(folder / "cache")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    program = [sys.executable, "-m", "mmface_jax.main", *words]
    subprocess.run(program, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return f"{time.perf_counter() - start:.1f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        make_inputs(folder := Path(scratch))
        rows = [
            {"mmface": command, **{t: seconds(command, folder) for t in ("First, s", "Again, s")}}
            for command in COMMANDS
        ]
    print(typeset.markdown(rows))


if __name__ == "__main__":
    main()
