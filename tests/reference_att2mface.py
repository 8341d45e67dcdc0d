"""Att2MFace written straight from the paper, in float64 PyTorch, one modality at a time."""

import torch
import torch.nn.functional as F


def layer(p, x, gain=2**0.5):
    kernel = p["kernel"] * gain / p["kernel"][..., 0].numel() ** 0.5
    if x.ndim == 2:
        return x @ kernel + p["bias"]
    kernel = kernel if kernel.ndim == 4 else kernel[None, None]
    return F.conv2d(x, kernel.permute(3, 2, 0, 1), p["bias"], padding="same")


def block(p, x):
    x = F.leaky_relu(layer(p, x), 0.2)
    return x / ((x**2).mean(1, keepdim=True) + 1e-8).sqrt()


def up(x):
    return F.interpolate(x, scale_factor=2)


def generator(p, name, z, y, size, alpha):
    x = F.leaky_relu(layer(p["mlp"], torch.cat([z, y], 1)), 0.2)
    features = {4: block(p["conv_4"], x.view(len(x), 4, 4, -1).permute(0, 3, 1, 2))}
    while (s := 2 * max(features)) <= size:
        features[s] = block(p[f"conv_{s}b"], block(p[f"conv_{s}a"], up(features[s // 2])))
    old, new = (layer(p[f"stretch_out_{s}_{name}"], features[s], 1) for s in (size // 2, size))
    return alpha * new + (1 - alpha) * up(old)


def critic(p, name, image, alpha):
    def stretch_in(x):
        return F.leaky_relu(layer(p[f"stretch_in_{x.shape[-1]}_{name}"], x), 0.2)

    def down(x):
        s = x.shape[-1]
        return F.avg_pool2d(block(p[f"conv_{s}b"], block(p[f"conv_{s}a"], x)), 2)

    x = alpha * down(stretch_in(image)) + (1 - alpha) * stretch_in(F.avg_pool2d(image, 2))
    while x.shape[-1] > 4:
        x = down(x)
    x = block(p["conv_4"], x).permute(0, 2, 3, 1).flatten(1)
    return layer(p["authenticate"], x, 1)[:, 0], layer(p["estimate"], x, 1)


def negative_log_likelihood(logits, labels, modality):
    """Two attributes, six ages, then the modalities. A label of −1 is unknown."""
    total = 0
    for row, (*binary, age) in zip(logits, labels.tolist(), strict=True):
        for logit, value in zip(row[:2], binary, strict=True):
            total -= F.logsigmoid(logit if value else -logit) if value >= 0 else 0
        total -= row[2:8].log_softmax(0)[age] if age >= 0 else 0
        total -= row[8:].log_softmax(0)[modality]
    return total / len(logits)


def objectives(g, d, names, reals, labels, wanted, noises, mix, alpha):
    """Equation 7's L_D with the drift term, and its L_G without the terms that G cannot move."""
    y = torch.cat([2.0 * wanted[:, :2] - 1, F.one_hot(wanted[:, 2].long(), 6)], 1).double()
    critic_loss = generator_loss = 0
    for i, (name, x) in enumerate(zip(names, reals, strict=True)):
        x = alpha * x + (1 - alpha) * up(F.avg_pool2d(x, 2))
        first, second = (generator(g, name, z, y, x.shape[-1], alpha) for z in noises)
        t = mix[:, i, None, None, None]
        star = (t * x + (1 - t) * first.detach()).requires_grad_()
        (slope,) = torch.autograd.grad(
            critic(d, name, star, alpha)[0].sum(), star, create_graph=True
        )
        score, logits = critic(d, name, x, alpha)
        adversarial = score.mean() - critic(d, name, first, alpha)[0].mean()
        adversarial -= 10 * ((slope.flatten(1).norm(dim=1) - 1) ** 2).mean()
        critic_loss += -adversarial + negative_log_likelihood(logits, labels[:, i], i)
        critic_loss += 1e-3 * (score**2).mean()
        score, logits = critic(d, name, second, alpha)
        generator_loss += -score.mean() + negative_log_likelihood(logits, wanted, i)
    return {"critic": critic_loss, "generator": generator_loss}
