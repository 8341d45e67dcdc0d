"""The attribute classifier, or judge: a ResNet-50 fitted to real labels, used only to evaluate."""

import hashlib
import logging
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from mmface_jax.config.cache import cache_folder
from mmface_jax.config.schema import single_stage
from mmface_jax.data.batch import Batch
from mmface_jax.data.conditions import Schema
from mmface_jax.data.sampler import Sampler
from mmface_jax.data.store import Dataset
from mmface_jax.evaluation.features import Extractor, resize
from mmface_jax.evaluation.networks import resnet
from mmface_jax.io import files
from mmface_jax.methods.base import Loss, Networks, Outcome, Term, Update
from mmface_jax.methods.labels import label_loss
from mmface_jax.nn.pretrained import read_weights
from mmface_jax.nn.variables import Params, to_arrays, to_variables
from mmface_jax.runs.modelfile import read_arrays, write_arrays
from mmface_jax.runs.run import Run
from mmface_jax.training.loop import Job, Trainer

log = logging.getLogger(__name__)

_SIZES = {"finetuned": 96, "frozen": 128}
_BATCH = 32
_PASSES = {"finetuned": 2, "frozen": 1}
_STEPS = (100, 1000)
_RATES = {"finetuned": 4e-4, "frozen": 1e-3}
_HEAD_GAIN = 10  # The pooled features are small, and the new head must outpace the backbone.


class Judge:
    """The judge as a method for the shared trainer."""

    product = "judge"

    def __init__(self, schema: Schema, kind: str, steps: int) -> None:
        self.schema, self.kind, self.steps = schema, kind, steps
        self.backbone = resnet.ResNet50()
        self.head = nn.Dense(schema.width, kernel_init=nn.initializers.zeros)

    @property
    def updates(self) -> tuple[Update, ...]:
        rate = optax.warmup_cosine_decay_schedule(
            0, _RATES[self.kind], self.steps // 10, self.steps
        )
        return (Update("judge", optax.adam(rate), (Loss(self.loss),)),)

    def init(self, key: jax.Array) -> Networks:
        backbone = self.backbone.init(key, jnp.zeros((1, 32, 32, 3)))["params"]
        return self.networks(backbone, head=self.head.init(key, jnp.zeros((1, 2048)))["params"])

    def networks(self, backbone: Params, **trained: Params) -> Networks:
        if self.kind == "frozen":
            return {"judge": {"params": trained}, "backbone": {"params": backbone}}
        return {"judge": {"params": {**backbone, **trained}}}

    def logits(self, networks: Networks, images: jax.Array, tuning: bool = False) -> jax.Array:
        backbone = self.backbone.clone(mixed_precision=not tuning)
        params = {name: layer for net in networks.values() for name, layer in net["params"].items()}
        features = backbone.bind({"params": params})(resize(images, _SIZES[self.kind]))
        return self.head.bind({"params": params["head"]})(_HEAD_GAIN * features.mean((1, 2)))

    def loss(self, networks: Networks, batch: Batch, alpha: jax.Array) -> Outcome:
        logits = self.logits(
            networks, jnp.asarray(batch.images[0]), tuning=self.kind == "finetuned"
        )
        value = label_loss(self.schema, logits, jnp.asarray(batch.labels)[:, 0]).mean()
        return Outcome({"labels": Term(value)})


def trained_judge(data: Dataset, resolution: int, kind: str) -> Extractor:
    """Gives logits for images of the data's first modality. It is trained once, and then cached."""
    data = Dataset(data.folder, data.domain.schema, data.domain.names[:1])
    steps = int(np.clip(_PASSES[kind] * len(data.train[0]) // _BATCH, *_STEPS))
    judge = Judge(data.domain.schema, kind, steps)
    recipe = data.fingerprint(), resolution, kind, steps, _SIZES[kind], _RATES[kind]
    run = Run(cache_folder("judges") / hashlib.sha256(ascii(recipe).encode()).hexdigest()[:24])
    path = run.folder / "judge.safetensors"
    with files.locked(run.folder):
        if not path.exists():
            log.info("Training the attribute judge, once for this data (%d steps).", steps)
            run.folder.mkdir(exist_ok=True)
            write_arrays(path, to_arrays(_train(judge, data, resolution, run), "/"))
            shutil.rmtree(run.checkpoints.folder)
    arrays = read_arrays(path, "Remove it, and it will be trained again.")
    return Extractor("Judge", judge.logits, to_variables(arrays, "/"))


def _train(judge: Judge, data: Dataset, resolution: int, run: Run) -> Networks:
    batch_size = -(-_BATCH // jax.device_count()) * jax.device_count()
    job = Job(
        single_stage(resolution, judge.steps, batch_size),
        method=lambda _: judge,
        sampler=Sampler(data, batch_size, seed=0, flip=True),
        start=[judge.networks(read_weights(resnet.WEIGHTS.path(), judge.backbone))],
    )
    return Trainer(job, run).train().networks
