"""Times the evaluation networks beside their PyTorch float32 counterparts, in one run.

    python -m experiments.benchmarks.feature_speed

Both sides start from the same uint8 faces of 64 px, and end with NumPy features. PyTorch gets the
best of two memory layouts and three batch sizes.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import mmface_jax
from mmface_jax.evaluation import features
from mmface_jax.evaluation.networks import resnet
from mmface_jax.nn.pretrained import read_weights

mmface_jax.keep_freed_memory()

import torch  # noqa: E402

from tests import torch_networks  # noqa: E402

JUDGE_SIZE = 128
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def rate(extract: Callable[[np.ndarray], Any], images: np.ndarray) -> float:
    """Images a second: the best of three passes, after one to warm up."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        extract(images)
        seconds.append(time.perf_counter() - start)
    return len(images) / min(seconds[1:])


def torch_rate(network: torch.nn.Module, images: np.ndarray) -> float:
    def extractor(layout: torch.memory_format, size: int) -> Callable[[np.ndarray], Any]:
        network.to(DEVICE, memory_format=layout)

        @torch.inference_mode()
        def extract(images: np.ndarray) -> np.ndarray:
            batches = torch.from_numpy(images).permute(0, 3, 1, 2).split(size)
            inputs = (b.to(DEVICE).float().contiguous(memory_format=layout) for b in batches)
            return torch.cat([network(x) for x in inputs]).cpu().numpy()

        return extract

    settings = [(torch.contiguous_format, 32), *((torch.channels_last, n) for n in (8, 32, 64))]
    return max(rate(extractor(*setting), images) for setting in settings)


def jax_resnet() -> features.Extractor:
    network = resnet.ResNet50(mixed_precision=True)  # As the judge runs it.
    return features.Extractor(
        "ResNet-50",
        lambda params, x: network.apply({"params": params}, features.resize(x, JUDGE_SIZE)),
        read_weights(resnet.WEIGHTS.path(), network),
    )


def main() -> None:
    torch.backends.cudnn.allow_tf32 = False
    print("| Network | JAX, images/s | PyTorch float32, images/s | Ratio |\n|---|---|---|---|")
    for name, count, ours, theirs in (
        (
            "Inception-v3, 299 px",
            64,
            features.InceptionChoice().extractor,
            torch_networks.inception,
        ),
        ("LPIPS on VGG-16, 64 px", 128, features.lpips_distances, torch_networks.lpips),
        (f"ResNet-50, {JUDGE_SIZE} px", 256, jax_resnet, lambda: torch_networks.resnet(JUDGE_SIZE)),
    ):
        count *= 1 if DEVICE == "cpu" else 32
        images = np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)
        mine, other = rate(ours(), images), torch_rate(theirs(), images)
        print(f"| {name} | {mine:.0f} | {other:.0f} | {mine / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
