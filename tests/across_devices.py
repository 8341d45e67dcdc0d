"""Takes a step on one device, on a mesh of four and under pmap, and prints how they differ."""

import functools
import json

import jax
import numpy as np

from mmface_jax.methods.att2mface import Att2MFace
from mmface_jax.nn import runtime
from mmface_jax.runs.schedule import Stage
from mmface_jax.training.devices import Devices
from mmface_jax.training.step import train_step
from tests.builders import parsed, random_batch, random_state, small_domain, tiny_config

jax.config.update("jax_num_cpu_devices", 4)
config = tiny_config("", "base", minibatch_deviation=True)
method, stage = Att2MFace(parsed(config), small_domain(), 8), Stage(8, 0, 9, 2.0)
state, batch = random_state(method), random_batch(small_domain(), 8, count=16)


def change(after):
    pairs = zip(*map(jax.tree.leaves, (after.networks, state.networks)), strict=True)
    return np.concatenate([np.ravel(new - old) for new, old in pairs])


def on_mesh(count):
    devices = Devices(16, jax.devices()[:count])
    return change(runtime.jit(step)(devices.replicate(state), devices.spread(batch))[0])


step = functools.partial(train_step, method, 0.9, stage, due=frozenset([1]))
shares = jax.tree.map(lambda x: x.reshape(4, -1, *x.shape[1:]), batch)
mapped, _ = jax.pmap(functools.partial(step, axis_name="batch"), "batch", in_axes=(None, 0))(
    state, shares
)
one = on_mesh(1)
others = {"mesh": on_mesh(4), "pmap": change(jax.tree.map(lambda x: np.asarray(x)[3], mapped))}
print(
    json.dumps({k: float(np.linalg.norm(v - one) / np.linalg.norm(one)) for k, v in others.items()})
)
