"""ResNet-50 (He et al., arXiv:1512.03385), up to its last feature map."""

import flax.linen as nn
import jax

from mmface_jax.io import weights
from mmface_jax.nn.cpu.chunks import in_chunks
from mmface_jax.nn.pretrained import ConvNorm, imagenet_input, max_pool

WEIGHTS = weights.timm(
    "resnet50.a1_in1k",
    revision="767268603ca0cb0bfe326fa87277f19c419566ef",
    sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
)


class ResNet50(nn.Module):
    """The backbone of the attribute judge. Gradients reach only its last two stages.

    Attributes:
        mixed_precision: Use bfloat16 products in the 1×1 convolutions, which are most of the work.
    """

    mixed_precision: bool = False

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """[n, size, size, channels] from 0 to 255, to [n, size / 32, size / 32, 2048]."""
        x = jax.lax.stop_gradient(in_chunks(self, ResNet50.early, images))
        return self.stage(4, self.stage(3, x, 256, blocks=6), 512, blocks=3)

    def early(self, images: jax.Array) -> jax.Array:
        stem = ConvNorm(64, (7, 7), 2, pool=lambda y: max_pool(y, 3, 2, padding=1), name="conv1")
        x = self.stage(1, nn.relu(stem(imagenet_input(images))), 64, blocks=3)
        return self.stage(2, x, 128, blocks=4)

    def stage(self, number: int, x: jax.Array, features: int, blocks: int) -> jax.Array:
        for block in range(blocks):
            name, stride = f"layer{number}.{block}", 2 if number > 1 and not block else 1
            y = nn.relu(
                ConvNorm(features, mixed_precision=self.mixed_precision, name=f"{name}.conv1")(x)
            )
            y = nn.relu(ConvNorm(features, (3, 3), stride, name=f"{name}.conv2")(y))
            y = ConvNorm(4 * features, mixed_precision=self.mixed_precision, name=f"{name}.conv3")(
                y
            )
            if not block:
                x = ConvNorm(4 * features, stride=stride, name=f"{name}.downsample.0")(x)
            x = nn.relu(x + y)
        return x
