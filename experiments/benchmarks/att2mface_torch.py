"""Att2MFace (Table I, equations 2-7) in plain PyTorch: the speed baseline.

It is what a competent PyTorch user would write from the paper, with the standard
speed switches (channels-last, cuDNN autotuning, TF32, bfloat16 autocast, fused Adam),
and optionally torch.compile, with or without CUDA graphs.
One step is one critic update followed by one generator update, after fade-in.
It is for timing, not a test oracle: it leaves out the drift term, the averaged
generator and equalised dense layers, which only makes it faster.

    python att2mface_torch.py --resolution 64 --width 0.25 --dtype bfloat16
"""

import argparse
import itertools
import json
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from experiments.benchmarks.timing import median_seconds

CHANNELS = {4: 512, 8: 512, 16: 256, 32: 128, 64: 64, 128: 32, 256: 16}
NOISE = 512


def activate(x: Tensor) -> Tensor:
    """Leaky ReLU, then pixel-wise feature equalisation (equation 2)."""
    x = F.leaky_relu(x, 0.2)
    return x * torch.rsqrt((x * x).mean(1, keepdim=True, dtype=x.dtype) + 1e-8).to(x.dtype)


def upsample(x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # CUDA autocast would widen it to float32
        return F.interpolate(x, scale_factor=2)


class Conv(nn.Module):
    """A convolution with an equalised learning rate."""

    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.scale = (2 / (inputs * size * size)) ** 0.5

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight * self.scale, self.bias, padding=self.weight.shape[-1] // 2)


class Generator(nn.Module):
    def __init__(self, widths: list[int], attributes: int, modalities: int) -> None:
        super().__init__()
        self.mlp = nn.Linear(NOISE + attributes, widths[0] * 16)
        self.initial = Conv(widths[0], widths[0], 3)
        self.blocks = nn.ModuleList(
            nn.ModuleList([Conv(a, b, 3), Conv(b, b, 3)]) for a, b in itertools.pairwise(widths)
        )
        self.stretch_out = nn.ModuleList(Conv(widths[-1], 3, 1) for _ in range(modalities))

    def forward(self, noise: Tensor, attributes: Tensor) -> list[Tensor]:
        x = F.leaky_relu(self.mlp(torch.cat([noise, attributes], 1)), 0.2)
        x = activate(self.initial(x.view(len(x), 4, 4, -1).permute(0, 3, 1, 2)))
        for first, second in self.blocks:
            x = activate(second(activate(first(upsample(x)))))
        return [head(x) for head in self.stretch_out]


class Discriminator(nn.Module):
    def __init__(self, widths: list[int], attributes: int, modalities: int) -> None:
        super().__init__()
        down = widths[::-1]
        self.stretch_in = nn.ModuleList(Conv(3, down[0], 1) for _ in range(modalities))
        self.blocks = nn.ModuleList(
            nn.ModuleList([Conv(a, a, 3), Conv(a, b, 3)]) for a, b in itertools.pairwise(down)
        )
        self.final = Conv(widths[0], widths[0], 3)
        self.authenticate = nn.Linear(widths[0] * 16, 1)
        self.estimate = nn.Linear(widths[0] * 16, attributes + modalities)

    def forward(self, images: list[Tensor]) -> tuple[Tensor, Tensor]:
        x = torch.cat([F.leaky_relu(s(i), 0.2) for s, i in zip(self.stretch_in, images)])
        for first, second in self.blocks:
            x = F.avg_pool2d(activate(second(activate(first(x)))), 2)
        x = activate(self.final(x)).flatten(1)
        return self.authenticate(x).float(), self.estimate(x).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resolution", type=int, default=64, choices=CHANNELS)
    parser.add_argument("--width", type=float, default=1.0, help="multiplies Table I's channels")
    parser.add_argument("--batch", type=int, default=16, help="images per modality")
    parser.add_argument("--modalities", type=int, default=2)
    parser.add_argument("--attributes", type=int, default=5)
    parser.add_argument("--dtype", default="bfloat16", choices=["float32", "bfloat16"])
    parser.add_argument("--penalty-every", type=int, default=1, help="1 is the paper's setting")
    parser.add_argument("--mode", default="eager", choices=["eager", "compile", "graphs"])
    parser.add_argument("--faces", type=int, default=0, help="time generating, not training")
    parser.add_argument("--seconds", type=float, default=3, help="to time for, at least")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    widths = [max(8, int(c * args.width)) for r, c in CHANNELS.items() if r <= args.resolution]
    layout = {"device": device, "memory_format": torch.channels_last}
    generator = Generator(widths, args.attributes, args.modalities).to(**layout)
    critic = Discriminator(widths, args.attributes, args.modalities).to(**layout)
    adam = {"lr": 1e-3, "betas": (0.0, 0.99), "fused": True}
    g_optimizer = torch.optim.Adam(generator.parameters(), **adam)
    d_optimizer = torch.optim.Adam(critic.parameters(), **adam)

    n, c = args.batch, args.modalities
    shape = (n, 3, args.resolution, args.resolution)
    real = [(torch.rand(shape) * 2 - 1).to(**layout) for _ in range(c)]
    attributes = torch.randint(0, 2, (n, args.attributes), device=device).float()
    modality = torch.arange(c, device=device).repeat_interleave(n)
    labels = attributes.repeat(c, 1)
    autocast = torch.autocast(device, torch.bfloat16, enabled=args.dtype == "bfloat16")

    def fakes() -> list[Tensor]:
        return generator(torch.randn(n, NOISE, device=device), attributes * 2 - 1)

    def classification(logits: Tensor) -> Tensor:
        """Equations 5 and 6: summed over the labels, averaged over the images."""
        binary, one_hot = logits.split([args.attributes, c], 1)
        total = F.binary_cross_entropy_with_logits(binary, labels, reduction="sum")
        return total / len(logits) + F.cross_entropy(one_hot, modality)

    def compiled(function: Callable) -> Callable:
        mode = {"compile": "default", "graphs": "reduce-overhead"}.get(args.mode)
        return torch.compile(function, mode=mode, dynamic=False) if mode else function

    def slopes(images: list[Tensor]) -> Sequence[Tensor]:
        if args.mode != "eager":  # A compiled graph has no double backward, but can trace this.
            return torch.func.grad(lambda x: critic(x)[0].sum())(images)
        images = [image.requires_grad_() for image in images]
        return torch.autograd.grad(critic(images)[0].sum(), images, create_graph=True)

    @compiled
    def critic_loss(penalise: bool) -> Tensor:
        with torch.no_grad():
            fake = fakes()
        score, logits = critic([torch.cat(pair) for pair in zip(real, fake)])
        real_score, fake_score = score.view(c, 2, n).unbind(1)
        real_logits = logits.view(c, 2, n, -1)[:, 0].flatten(0, 1)
        loss = fake_score.mean() - real_score.mean() + classification(real_logits)
        if penalise:
            mix = torch.rand(n, 1, 1, 1, device=device)
            mixed = [mix * r + (1 - mix) * f for r, f in zip(real, fake)]
            norms = torch.cat([s.float().flatten(1).norm(dim=1) for s in slopes(mixed)])
            loss = loss + 10 * args.penalty_every * (norms - 1).square().mean()
        return c * loss

    @compiled
    def generator_loss() -> Tensor:
        score, logits = critic(fakes())
        return c * (classification(logits) - score.mean())

    def step(index: int) -> None:
        torch.compiler.cudagraph_mark_step_begin()
        critic.requires_grad_(True)
        d_optimizer.zero_grad()
        with autocast:
            loss = critic_loss(index % args.penalty_every == 0)
        loss.backward(inputs=list(critic.parameters()))
        d_optimizer.step()

        critic.requires_grad_(False)
        g_optimizer.zero_grad()
        with autocast:
            loss = generator_loss()
        loss.backward()
        g_optimizer.step()

    count = args.penalty_every * (50 if device == "cuda" else 1)

    def train() -> None:
        for index in range(count):
            step(index)
        if device == "cuda":
            torch.cuda.synchronize()

    @compiled
    def paint(noise: Tensor, attributes: Tensor) -> list[Tensor]:
        images = generator(noise, attributes)
        return [((x.float().clamp(-1, 1) + 1) * 127.5).round().to(torch.uint8) for x in images]

    chunk = min(args.faces, 40)
    inputs = torch.randn(chunk, NOISE), torch.ones(chunk, args.attributes)

    def generate() -> None:
        with torch.no_grad(), autocast:
            for _ in range(args.faces // chunk):
                [image.cpu() for image in paint(*(x.to(device) for x in inputs))]

    work, calls = (generate, 1) if args.faces else (train, count)
    print(json.dumps(median_seconds(work, args.seconds) / calls))


if __name__ == "__main__":
    main()
