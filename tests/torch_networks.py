"""The evaluation networks as their authors' PyTorch packages build them. Inputs are 0 to 255."""

import sys
import types
import warnings
from unittest import mock

import torch
from safetensors.torch import load_file

from mmface_jax.evaluation.networks.dinov2 import WEIGHTS as DINOV2
from mmface_jax.evaluation.networks.inception import WEIGHTS as INCEPTION
from mmface_jax.evaluation.networks.lpips import WEIGHTS as VGG
from mmface_jax.evaluation.networks.resnet import WEIGHTS as RESNET

# torchvision's compiled operators do not load beside every build of torch, and are not needed.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("unused")

import torchvision  # noqa: E402


class Wrapped(torch.nn.Module):
    def __init__(self, network, call):
        super().__init__()
        self.network, self.call = network.eval(), call

    def forward(self, x):
        return self.call(self.network, x)


def _resize(x, size):
    return torch.nn.functional.interpolate(x, size, mode="bilinear")


def _standardised(x, size):
    standardise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return standardise(_resize(x, size) / 255)


def inception(like_2015=False):
    weights = load_file(INCEPTION.path())
    if like_2015:
        from pytorch_fid import inception as fid

        no_download = mock.patch.object(fid, "load_state_dict_from_url")
        with no_download, mock.patch.object(torch.nn.Module, "load_state_dict"):
            network = fid.fid_inception_v3()
    else:
        network = torchvision.models.inception_v3(aux_logits=False, init_weights=False)
    network.fc = torch.nn.Identity()
    assert not network.load_state_dict(weights, strict=False).missing_keys
    return Wrapped(network, lambda net, x: net(_resize(x, 299) / 127.5 - 1))


def lpips():
    import lpips

    with warnings.catch_warnings(action="ignore"):
        network = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    weights = load_file(VGG.path())
    for name, parameter in network.net.named_parameters():
        parameter.data = weights["features." + name.split(".", 1)[1]]
    return Wrapped(network, lambda net, x: net(x[::2] / 127.5 - 1, x[1::2] / 127.5 - 1).ravel())


def resnet(size):
    network = torchvision.models.resnet50()
    network.load_state_dict(load_file(RESNET.path()))
    trunk = torch.nn.Sequential(*list(network.children())[:-2])
    return Wrapped(trunk, lambda net, x: net(_standardised(x, size)))


def dinov2():
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    network = Dinov2Model.from_pretrained(None, config=config, state_dict=load_file(DINOV2.path()))
    return Wrapped(network, lambda net, x: net(_standardised(x, 112)).pooler_output)
