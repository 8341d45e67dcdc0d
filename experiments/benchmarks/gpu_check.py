"""Checks an accelerator's step and resuming, and times every stage beside PyTorch, in ten minutes.

    python -m experiments.benchmarks.gpu_check --out results/gpu
    python -m experiments.benchmarks.gpu_check --rehearse --out results/rehearsal

All contestants compile at once, each in its own process, and are then timed one at a time. Any that
is not ready in time is reported as such. A rehearsal takes two tiny stages, and runs on a CPU.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from experiments import typeset
from experiments.benchmarks.timing import READY, TAKE_TURNS
from mmface_jax.config.schema import RESOLUTIONS, TrainerConfig
from mmface_jax.io import files
from mmface_jax.runs import schedule

ROOT = Path(__file__).parent.parent.parent
MODES = "eager", "compile", "graphs"
_SECONDS_EACH = 1.0
_COMPILING_SHARE = 0.7


def start(*arguments: str, **environment: str) -> subprocess.Popen[str]:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    shared = {"CUDA_VISIBLE_DEVICES": first, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return subprocess.Popen(
        [sys.executable, *arguments], cwd=ROOT, env=os.environ | shared | environment,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
    )  # fmt: skip


def ours(module: str, call: str, **environment: str) -> subprocess.Popen[str]:
    code = f"import json, {__package__}.{module} as m; print(json.dumps(m.{call}))"
    return start("-c", code, **environment)


def contestants(
    size: int, width: float, modes: tuple[str, ...]
) -> dict[str, subprocess.Popen[str]]:
    turns = {TAKE_TURNS: "1"}
    flags = f"--resolution={size} --width={width} --dtype=bfloat16 --seconds={_SECONDS_EACH}"
    baseline = "-m", f"{__package__}.att2mface_torch", *flags.split()
    return {
        "ours": ours("speed_ours", f"step({size}, {width}, {_SECONDS_EACH})", **turns),
        **{mode: start(*baseline, f"--mode={mode}", **turns) for mode in modes},
    }


def result(process: subprocess.Popen[str]) -> object:
    """Lets a process go on, and returns its last line. None means that it failed or was late."""
    lines = process.communicate("\n")[0].splitlines()
    return json.loads(lines[-1]) if process.returncode == 0 else None


def table(times: dict[int, dict[str, float | None]]) -> typeset.Rows:
    def row(size: int, found: dict[str, float | None]) -> dict[str, str]:
        best = min(found[mode] or math.inf for mode in MODES if mode in found)
        return {
            "Size": f"{size} px",
            **{f"{k}, ms": f"{1000 * v:.2f}" if v else "no result" for k, v in found.items()},
            "Against PyTorch's best": f"{best / found['ours']:.2f}×"
            if found["ours"] and best < math.inf
            else "",
        }

    return [row(*item) for item in times.items()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=9.5)
    parser.add_argument("--rehearse", action="store_true")
    request = parser.parse_args()
    request.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + 60 * request.minutes * _COMPILING_SHARE
    sizes, width, modes = (
        ((4, 8), 0.03, MODES[:1]) if request.rehearse else (RESOLUTIONS, 1.0, MODES)
    )

    repeatable = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_deterministic_ops=true"
    checks = {
        "step": ours("device_checks", "step_error()"),
        "resume": ours("device_checks", "resumes_exactly()", XLA_FLAGS=repeatable.strip()),
    }
    stages = {size: contestants(size, width, modes) for size in sizes}
    timed = [process for stage in stages.values() for process in stage.values()]
    with ThreadPoolExecutor(len(timed) + len(checks)) as pool:
        ready = {pool.submit(lambda p: READY + "\n" in p.stdout, p): p for p in timed}
        checked = {pool.submit(result, process): process for process in checks.values()}
        for late in wait([*ready, *checked], deadline - time.monotonic()).not_done:
            (ready | checked)[late].kill()
    report = {name: future.result() for name, future in zip(checks, checked, strict=True)}
    report["seconds"] = times = {size: {} for size in sizes}
    for size, stage in stages.items():
        times[size].update({name: result(process) for name, process in stage.items()})
        files.write_json(request.out / "gpu_check.json", report)

    print(f"The step's relative difference from a CPU's: {report['step']}")
    print(f"A stopped run resumes bit for bit: {report['resume']}\n")
    typeset.write(table(times), request.out / "gpu_check")
    paper = [(s.end - s.start, times.get(s.resolution)) for s in schedule.stages(TrainerConfig())]
    if all(found and found["ours"] for _, found in paper):
        hours = sum(steps * found["ours"] for steps, found in paper) / 3600
        print(f"The paper's 728,000 steps would take {hours:.1f} hours.")
    sys.exit(not (report["resume"] and report["step"] and report["step"]["passed"]))


if __name__ == "__main__":
    main()
