"""ResNet-50 (He et al., arXiv:1512.03385), up to its last feature map."""

import flax.linen as nn
import jax

from mmface_jax import weights
from mmface_jax.evaluation.networks.pretrained import ConvNorm, imagenet_input, max_pool

WEIGHTS = weights.timm("resnet50.a1_in1k")

_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))


class ResNet50(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        """[n, size, size, channels] from 0 to 255, to [n, size / 32, size / 32, 2048]."""
        x = nn.relu(ConvNorm(64, (7, 7), 2, name="conv1")(imagenet_input(images)))
        x = max_pool(x, 3, 2, padding=1)
        for stage, (features, blocks) in enumerate(_STAGES, 1):
            for block in range(blocks):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
                y = nn.relu(ConvNorm(features, name=f"{name}.conv1")(x))
                y = nn.relu(ConvNorm(features, (3, 3), stride, name=f"{name}.conv2")(y))
                y = ConvNorm(4 * features, name=f"{name}.conv3")(y)
                if not block:
                    x = ConvNorm(4 * features, stride=stride, name=f"{name}.downsample.0")(x)
                x = nn.relu(x + y)
            if stage == 1:  # Edges and textures need no fine-tuning, and are costly to.
                x = jax.lax.stop_gradient(x)
        return x
