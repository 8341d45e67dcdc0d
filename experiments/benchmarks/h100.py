"""Compiles the training step for an H100 on a machine with no GPU, and counts its work.

    python -m experiments.benchmarks.h100 --json

It needs the `cuda` extra. Nothing is run and autotuning is off, so the figures are counts of
kernels and of the bytes that they read and write. They guide tuning, and are never a timing.
"""

import argparse
import collections
import json
import math
import os
import re

os.environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", JAX_PLATFORMS="cpu")

import jax
import numpy as np
from jax.experimental import topologies

import mmface_jax
from experiments import typeset
from experiments.benchmarks.bare_step import DOMAIN, noise_sampler
from mmface_jax.config.schema import RESOLUTIONS
from mmface_jax.data.batch import Batch
from mmface_jax.methods.registry import build_method, parse_config
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.devices import Devices
from mmface_jax.training.packing import Packed, pack
from mmface_jax.training.state import abstract_state
from mmface_jax.training.step import Metrics, due_periods, train_step

_H100 = """
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_block_limit: 65536 registers_per_core_limit: 65536
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84978434048
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
"""
_NO_KERNEL = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "all-reduce-done"}
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:,|$)")
Counts = dict[str, dict[str, int]]


def compiled_step(name: str, size: int, count: int = 1) -> str:
    """The optimised HLO of a config's step without its lazy terms, on `count` devices."""
    config = parse_config(mmface_jax.load_config(name).to_dict() | {"resolution": 256, "steps": 9})
    method, stage = build_method(config, DOMAIN, size, "bfloat16"), Stage(size, 0, 9, 2.0)
    gpus = topologies.get_topology_desc(
        "h100", "cuda", target_config=_H100, topology=f"1x1x{count}"
    )
    devices, batch = Devices(config.batch_size, gpus.devices), noise_sampler(DOMAIN, 16)(0, size)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), abstract_state(method))
    packed, unpack = pack(state)

    def step(packed: Packed, batch: Batch) -> tuple[Packed, Metrics]:
        """The body of the loop in `training.programs`, once it has its batch."""
        due = due_periods(method, 1)
        state, metrics = train_step(method, 0.999, stage, unpack(packed), batch, due)
        return pack(state)[0], metrics

    whole = devices.replicated
    jitted = jax.jit(
        step, in_shardings=(whole, devices.split), out_shardings=whole, donate_argnums=0
    )
    with jax.default_matmul_precision("float32"):
        lowered = jitted.lower(*jax.eval_shape(lambda: (packed, batch)))
    return lowered.compile({"xla_gpu_autotune_level": 0}).as_text()


def _bytes(shape: str) -> int:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, dims.split(","))))
        for bits, dims in arrays
    )


def counts(hlo: str) -> Counts:
    """Kernels and bytes by kind, outside loops. Each operand counts as read whole, once."""
    sizes, kinds = {}, collections.defaultdict(collections.Counter)
    for match in filter(None, map(_INSTRUCTION.match, hlo[hlo.index("\nENTRY") :].splitlines())):
        name, shape, operation, operands = match.groups()
        sizes[name] = _bytes(shape)
        if operation not in _NO_KERNEL:
            kind = "convolution" if "cudnn$conv" in match.string else re.sub(r"[._]\d+", "", name)
            read = sum(sizes[operand] for operand in {*re.findall(r"%([\w.-]+)", operands)})
            kinds[kind].update(kernels=1, bytes=sizes[name] + read)
    return dict(sorted(kinds.items(), key=lambda item: -item[1]["bytes"]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    every = [*(f"celeba_hq:{size}" for size in RESOLUTIONS), "custom:128"]
    parser.add_argument("steps", nargs="*", default=every, help="as CONFIG:SIZE")
    parser.add_argument("--devices", type=int, default=1, help="how many GPUs share the batch")
    parser.add_argument("--json", action="store_true", help="print every kind of kernel, as JSON")
    request = parser.parse_args()
    results = {}
    for step in request.steps:
        name, size = step.split(":")
        results[step] = counts(compiled_step(name, int(size), request.devices))
    rows = [
        {
            "Step": step,
            "Kernels": f"{sum(kind['kernels'] for kind in kinds.values()):,}",
            "GB moved": f"{sum(kind['bytes'] for kind in kinds.values()) / 1e9:.2f}",
            "Of those, in convolutions": f"{kinds['convolution']['bytes'] / 1e9:.2f}",
            "All-reduces": str(sum(v["kernels"] for k, v in kinds.items() if "all-reduce" in k)),
        }
        for step, kinds in results.items()
    ]
    print(json.dumps(results) if request.json else typeset.markdown(rows))


if __name__ == "__main__":
    main()
