"""One of two hosts, which may signal itself: SIGNAL STEP, then `mmface`'s arguments."""

import functools
import os
import signal
import sys

from jax._src.lib import _jax

from mmface_jax.data.store import Part
from mmface_jax.main import main
from mmface_jax.training.meter import Meter

name, number, *arguments = sys.argv[1:]


def add(self, step, terms, original=Meter.add):
    original(self, step, terms)
    if str(step) == number:
        os.kill(os.getpid(), getattr(signal, name))


def images(self, resolution, which, original=Part.images):
    print("read", len(which), flush=True)
    return original(self, resolution, which)


Meter.add, Part.images = add, images
# JAX would have Gloo listen at the machine's own name.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
sys.exit(main(arguments))
