"""Times training and generating beside the PyTorch baseline, and prints the tables for the docs.

    python -m experiments.benchmarks.speed --out results/speed

It uses one GPU if there is one, and then takes every stage from 4 to 256 px. Each figure comes from
a process of its own and is kept in --out, so the same command carries on after an interruption.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import mmface_jax
from experiments import typeset
from mmface_jax.config.schema import RESOLUTIONS
from mmface_jax.io import files

ROOT = Path(__file__).parent.parent.parent
# The baseline gets the allocator settings that `mmface_jax.keep_freed_memory` gives us.
ALLOCATOR = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**31 - 1),
    "MALLOC_TRIM_THRESHOLD_": str(2**62),
}
GPU_FLAGS = {
    "Repeatable": "--xla_gpu_deterministic_ops=true",
    "Command buffers for convolutions": "--xla_gpu_enable_command_buffer=+CONVOLUTION",
}
Setting = tuple[int, float]


class Bench:
    def __init__(self, out: Path, seconds: float) -> None:
        self.path, self.seconds = out / "figures.json", seconds
        self.figures = files.read_json(self.path) if self.path.exists() else {}
        self.machine = self.ours("machine")
        self.on_gpu = self.machine["device"] != "cpu"
        if self.on_gpu:  # Or the baseline would quietly be timed on the CPU.
            self._kept("cuda", ["-c", "import torch; torch.cuda.init(); print(1)"], {})
        self.modes = ("eager", "compile", "graphs") if self.on_gpu else ("eager", "compile")

    def ours(self, name: str, *arguments: Any, **environment: str) -> Any:
        call = f"ours.{name}(*{arguments})"
        code = f"import json, {__package__}.speed_ours as ours; print(json.dumps({call}))"
        return self._kept(f"{name}{arguments}{environment}", ["-c", code], environment)

    def theirs(self, size: int, width: float, faces: int = 0) -> dict[str, dict[str, float]]:
        """By type and mode. A mode that PyTorch cannot run has an infinite time."""
        results: dict[str, dict[str, float]] = {"float32": {}, "bfloat16": {}}
        for dtype, times in results.items():
            for mode in self.modes:
                flags = {"resolution": size, "width": width, "faces": faces, "dtype": dtype}
                flags |= {"mode": mode, "seconds": self.seconds}
                command = [
                    "-m",
                    f"{__package__}.att2mface_torch",
                    *(f"--{k}={v}" for k, v in flags.items()),
                ]
                try:
                    times[mode] = self._kept(" ".join(command), command, ALLOCATOR)
                except subprocess.CalledProcessError:
                    if mode == "eager":
                        raise
                    print(f"PyTorch failed at {' '.join(command)}", file=sys.stderr)
                    times[mode] = math.inf
        return results

    def _kept(self, key: str, command: list[str], environment: dict[str, str]) -> Any:
        if key not in self.figures:
            print(key, file=sys.stderr)
            first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
            environment = {**os.environ, "CUDA_VISIBLE_DEVICES": first, **environment}
            output = subprocess.check_output([sys.executable, *command], cwd=ROOT, env=environment)
            self.figures[key] = json.loads(output.splitlines()[-1])
            files.write_json(self.path, self.figures)
        return self.figures[key]


def _ms(seconds: float) -> str:
    if math.isinf(seconds):
        return "failed"
    return f"{1000 * seconds:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def _name(setting: Setting) -> dict[str, str]:
    return {"Size, width": f"{setting[0]} px, {setting[1]:g}"}


def _beside(ours: float, theirs: dict[str, dict[str, float]]) -> dict[str, str]:
    return {
        "Ours, ms": _ms(ours),
        **{
            f"PyTorch {dtype}, ms: {' / '.join(times)}": " / ".join(map(_ms, times.values()))
            for dtype, times in theirs.items()
        },
        **{f"Against {k}": f"{min(times.values()) / ours:.2f}×" for k, times in theirs.items()},
    }


def steps(bench: Bench, settings: list[Setting]) -> typeset.Rows:
    return [
        _name(s) | _beside(bench.ours("step", *s, bench.seconds), bench.theirs(*s))
        for s in settings
    ]


def floors(bench: Bench, settings: list[Setting]) -> typeset.Rows:
    def row(work: dict[str, int]) -> dict[str, str]:
        return {
            "Operations, G": f"{work['operations'] / 1e9:,.0f}",
            "At the ceiling, ms": _ms(work["operations"] / bench.machine["operations"]),
            "Bytes, G": f"{work['bytes'] / 1e9:,.2f}",
            "At their ceiling, ms": _ms(work["bytes"] / bench.machine["bytes"]),
            "Gradients, MB": f"{4 * work['weights'] / 1e6:.0f}",
        }

    return [_name(s) | row(bench.ours("work", *s)) for s in settings]


def training(bench: Bench, settings: list[Setting]) -> typeset.Rows:
    """A pause comes once per default interval between checkpoints."""
    config, rows, total = mmface_jax.load_config("base"), [], 0.0
    for setting in settings:
        times = bench.ours("training", *setting, bench.seconds)
        whole = times["step"] + times["pause"] / config.checkpoint_every
        total += 1000 * config.stage_weights[RESOLUTIONS.index(setting[0])] * whole
        rows.append({
            **_name(setting),
            "Bare step, ms": _ms(times["bare"]),
            "In train, ms": _ms(times["step"]),
            "Grid and checkpoint, s": f"{times['pause']:.1f}",
            "End to end": f"{whole / times['bare'] - 1:+.1%}",
        })  # fmt: skip
    if settings == [(size, 1.0) for size in RESOLUTIONS]:
        print(f"The paper's {config.steps:,} steps would take {total / 3600:.1f} hours.\n")
    return rows


def generation(bench: Bench, setting: Setting) -> typeset.Rows:
    times = bench.ours("writing", 1000)
    print(
        "1,000 bundled faces: {memory:.2f} s in memory, {files:.2f} s as files.\n".format(**times)
    )
    return [
        {
            **_name(setting),
            "Faces": f"{count:,}",
            **_beside(
                bench.ours("generation", *setting, count, bench.seconds),
                bench.theirs(*setting, count),
            ),
        }
        for count in (1, 1000)
    ]


def two_devices(bench: Bench, settings: list[Setting]) -> typeset.Rows:
    """The same cores as two devices, each of which takes half the batch."""
    return [
        _name(s)
        | {"Two devices, ms": _ms(bench.ours("step", *s, bench.seconds, JAX_NUM_CPU_DEVICES="2"))}
        for s in settings
        if s[0] <= 64
    ]


def gpu_flags(bench: Bench, setting: Setting) -> typeset.Rows:
    def row(flag: str) -> dict[str, str]:
        digests = {bench.ours("digest", *setting, XLA_FLAGS=flag, ATTEMPT=n) for n in "12"}
        return {
            "Step, ms": _ms(bench.ours("step", *setting, bench.seconds, XLA_FLAGS=flag)),
            "Two runs agree bit for bit": "yes" if len(digests) == 1 else "no",
        }

    return [
        {"XLA": name, **_name(setting), **row(f)}
        for name, f in {"As it is": "", **GPU_FLAGS}.items()
    ]


def main() -> None:
    def setting(text: str) -> Setting:
        size, width = text.split(":")
        return int(size), float(width)

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("settings", nargs="*", type=setting, help="other ones, as SIZE:WIDTH")
    parser.add_argument("--seconds", type=float, default=4, help="to time each for, at least")
    parser.add_argument("--out", type=Path, required=True, help="a folder for this machine alone")
    request = parser.parse_args()
    request.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(request.out.resolve(), request.seconds)
    device, dtype, operations, moved = bench.machine.values()
    print(f"{device}, {dtype}: at most {operations / 1e9:,.0f} GFLOP/s, {moved / 1e9:,.0f} GB/s.\n")
    if request.settings or bench.on_gpu:
        timed = trained = request.settings or [(size, 1.0) for size in RESOLUTIONS]
    else:
        timed = [(16, 1.0), (32, 0.25), (256, 1.0), (64, 0.25)]
        trained = [(4, 1.0), (4, 0.01), (64, 0.25)]
    results = {
        "steps": (steps, sorted(timed)),
        "floors": (floors, sorted(timed)),
        "training": (training, trained),
        "generation": (generation, timed[-1]),
        "variants": (gpu_flags, timed[-1]) if bench.on_gpu else (two_devices, timed),
    }
    for name, (measure, argument) in results.items():
        typeset.write(measure(bench, argument), request.out / name)


if __name__ == "__main__":
    main()
