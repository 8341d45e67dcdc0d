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


def add(self, step, terms, original=Meter.add):
    original(self, step, terms)
    if (moment, number) == ("step", str(step)):
        strike()


def on_event(event, arguments):
    # Orbax has written the files, and is about to give their folder its final name.
    if event == "os.rename" and moment == "save" and os.path.basename(arguments[1]) == number:
        strike()


Meter.add = add
sys.addaudithook(on_event)
mmface_jax.train(tiny_config(data), workdir)
