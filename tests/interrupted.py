"""Trains, and signals itself at a chosen moment: DATA WORKDIR SIGNAL (step|save) NUMBER."""

import os
import signal
import sys

import mmface_jax
from mmface_jax.training.meter import Meter
from tests.builders import tiny_config

data, workdir, name, moment, number = sys.argv[1:]


def strike():
    os.kill(os.getpid(), getattr(signal, name))


def add(self, steps, metrics, original=Meter.add):
    original(self, steps, metrics)
    if (moment, number) == ("step", str(steps.stop)):
        strike()


def on_event(event, arguments):
    # Orbax has written the files, and is about to give their folder its final name.
    if event == "os.rename" and moment == "save" and os.path.basename(arguments[1]) == number:
        strike()


# A shell starts its background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
Meter.add = add
sys.addaudithook(on_event)
mmface_jax.train(tiny_config(data), workdir)
