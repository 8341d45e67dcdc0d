"""One of two hosts, which may signal itself: SIGNAL STEP, then `mmface`'s arguments."""

import functools
import os
import signal
import sys
import time

from jax._src.lib import _jax

from mmface_jax.data.prepare import Source
from mmface_jax.data.store import Part
from mmface_jax.main import main
from mmface_jax.training.meter import Meter
from tests.builders import score_by_pixels

name, number, *arguments = sys.argv[1:]


def add(self, steps, metrics, original=Meter.add):
    original(self, steps, metrics)
    if str(steps.stop) == number:
        os.kill(os.getpid(), getattr(signal, name))


def images(self, resolution, which, original=Part.images):
    pixels = original(self, resolution, which)
    print("read", len(pixels), flush=True)
    return pixels


def write(self, *arguments, original=Source.write):
    time.sleep(float(os.environ.get("PREPARING_SECONDS", 0)))
    return original(self, *arguments)


Meter.add, Part.images, Source.write = add, images, write
score_by_pixels(setattr)
# JAX would have Gloo listen at the machine's own name.
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
sys.exit(main(arguments))
