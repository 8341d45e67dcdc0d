"""Trains through seeded kills, full disks and failed uploads: DATA WORKDIR LIVES SEED.

Each life is a forked process, so that the libraries are imported only once. It prints how each
life ended, with the latest step and each stage's best score among the checkpoints that it left.
"""

import itertools
import json
import os
import random
import resource
import shutil
import signal
import sys
import traceback

import orbax.checkpoint  # noqa: F401
import tensorboardX  # noqa: F401

import mmface_jax.pipeline.training
from mmface_jax.cli.process import ignore_abandoned_writes
from mmface_jax.config.cache import cache_folder
from mmface_jax.io import buckets
from mmface_jax.runs import history
from mmface_jax.runs.run import Run
from mmface_jax.training.meter import Meter
from tests.builders import score_by_pixels, soak_config

data, workdir, lives, seed = sys.argv[1:]
WRITES = {"open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.copyfile"}


def strike(kind, rng):
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (rng.randrange(4000), resource.RLIM_INFINITY))
    if kind == "failed upload":
        tries = itertools.count(-rng.randrange(5, 30))

        def send(self, name):
            if next(tries) > 0:  # The machine goes too, some time after its network.
                os.kill(os.getpid(), signal.SIGKILL)
            raise ConnectionError("The line is down.")

        buckets.LocalCopy._send = send


def live(kind, rng):
    """The blow falls some writes after the start, or some writes after one of the first steps."""
    steps, writes = itertools.count(-rng.randrange(-2, 9)), itertools.count(-rng.randrange(60))
    is_armed = next(steps) >= 0

    def add(*arguments, original=Meter.add):
        nonlocal is_armed
        original(*arguments)
        is_armed = next(steps) >= 0

    def on_event(event, arguments):
        is_ours = event in WRITES and any(word in str(arguments[0]) for word in ("soak/", "upload"))
        if is_armed and is_ours and next(writes) == 0:
            strike(kind, rng)

    Meter.add = add
    sys.addaudithook(on_event)
    ignore_abandoned_writes()
    buckets.RETRY_SECONDS = (0,)
    score_by_pixels(setattr)
    try:
        if Run.parse(workdir)[0].exists and Run.parse(workdir)[0].checkpoints.steps():
            mmface_jax.load(workdir)  # The best checkpoint is whole.
        mmface_jax.train(soak_config(data), workdir)
    except mmface_jax.UserError as error:
        print(error, file=sys.stderr)
        return 2
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


rng = random.Random(int(seed))
kinds = ["kill", "full disk", *["failed upload"] * buckets.is_url(workdir)]
for kind in [*itertools.islice(itertools.cycle(kinds), int(lives)), "none"]:
    child = random.Random(rng.random())
    if not (process := os.fork()):
        os._exit(live(kind, child))
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    if rng.random() < 0.3:  # The next life is on another machine.
        shutil.rmtree(cache_folder("uploads"))
    run = Run.parse(workdir)[0]
    saved, records = run.checkpoints.steps(), history.read(run.metrics)
    scores = {record["step"]: record.get("score") for record in records}
    best = {size: scores[step] for size, step in history.best_steps(records, saved).items()}
    print(json.dumps([kind, status, max(saved, default=0), best]), flush=True)
    buckets.forget()
