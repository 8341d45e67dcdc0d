"""Times `mmface prepare` and measures its peak memory, on a data set repeated to several sizes.

    python -m experiments.benchmarks.prepare_speed faces/train.csv 10000 100000

The table's first column must name the images. The whole command is timed, start-up included.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def repeat(table: Path, count: int, folder: Path) -> None:
    header, *rows = table.read_text(encoding="utf-8").splitlines()
    lines = [header]
    for index, row in zip(range(count), itertools.cycle(rows)):
        name, labels = row.split(",", 1)
        link = folder / f"{index}{Path(name).suffix}"
        link.symlink_to((table.parent / name).resolve())
        lines.append(f"{link.name},{labels}")
    (folder / "labels.csv").write_text("\n".join(lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("counts", type=int, nargs="+")
    arguments = parser.parse_args()
    print("| Images | Seconds | Images/s | Peak memory, MB |\n|---|---|---|---|")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as out:
            repeat(arguments.table, count, Path(source))
            command = ["-m", "mmface_jax.main", "prepare", source, "--align=no", "--resolution=128"]
            start = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, *command, "--out", out], stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        peak = usage.ru_maxrss // 1024
        if status:
            sys.exit("prepare failed")
        print(
            f"| {count:,} | {seconds:.1f} | {count / seconds:,.0f} | {peak} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
