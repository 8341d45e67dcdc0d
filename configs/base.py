"""Every config key of the built-in methods, at the value that their papers give or imply."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.name = "base"  # Set from the file's name. The default workdir is runs/NAME.
    config.preset = "base"  # Set to the shipped config that yours starts from.
    config.method = "att2mface"  # Or styled, age_cgan, cogan, regcgan, stargan, or your own.
    config.seed = 0

    config.data = data = ConfigDict()
    data.path = ""  # A folder, a zip, or the output of `mmface prepare`.
    data.labels = ""  # The label table, where it is not found by itself.
    data.attributes = ""  # Comma-separated columns. Empty means the usual ones; or none.
    data.modalities = ""  # Comma-separated sub-folders, or values of the modality column.
    data.age = True  # Condition on six age groups, if the data has ages.
    data.sketch = True  # Derive a sketch beside a lone modality.
    data.align = "auto"  # auto, yes or no.
    data.test_fraction = 0.05  # Held out where the source has no test split.
    data.help = "Set --config.data.path to a folder or zip of faces with a label table."

    # Growth.
    config.start_resolution = 4
    config.resolution = 256  # With 0 here or in `steps`, the machine chooses, as in custom.py.
    config.steps = 728_000
    config.stage_weights = (48, 96, 96, 96, 96, 96, 200)  # Shares of `steps`, for 4 to 256 px.
    config.fade = 0.2  # The share of a stage over which its new block fades in.
    config.learned_fade = False  # Train α instead.
    config.extensions = ()  # The steps that each --extend added.

    # Networks.
    config.width = 1.0
    config.latent_size = 512
    config.label_scale = 1.0  # Multiplies the conditions at the generator's input.
    config.translator_width = 1.0  # Of stargan's own networks. `width` is its source's.

    # Only for att2mface. docs/papers.md has the evidence for the last three.
    config.generator_norm = "feature"  # feature (pixel norm), batch, instance or none.
    config.critic_norm = "feature"
    config.minibatch_deviation = False  # Append the minibatch standard deviation.
    config.standardise = True  # Give every modality the mean and contrast of a photo.
    config.tied_start = True  # Start every modality's own layers from the same weights.
    config.equalised_rate = False  # True gives the progressive GAN's equalised learning rate.

    # The objective of att2mface and styled.
    config.loss = "wgan"  # wgan or nonsaturating.
    config.penalty = "gp"  # gp (equation 4) or r1 (on real images).
    config.penalty_weight = 10.0
    config.penalty_every = 1  # Above 1, the penalty is lazy.
    config.label_weight = 1.0  # λ_cls, also of cogan and regcgan.
    config.drift = 1e-3  # The weight of the squared real scores, which keeps them near 0.
    config.share_fakes = False  # Use one generator pass for both updates.

    # Only for age_cgan.
    config.mismatch_weight = 0.5  # The share of the fakes' weight for real faces of a wrong age.

    # What the styled method adds.
    config.feature_weight = 0.0  # Of a projected discriminator on ResNet-18, from 64 px.
    config.steady_weight = 0.0  # The cost of conditions changing pose, colour and lighting.
    config.spread_weight = 0.0  # The cost of a batch varying more or less than the real one.
    config.wide_boost = 1.0  # Multiplies the learning rate of wide matrices.
    config.augment = False  # Adaptive discriminator augmentation (ADA).

    # Optimisation.
    config.batch_size = 16  # Per modality, over all devices.
    config.learning_rate = 1e-3
    config.cooldown = 0.0  # The last stage's final share, over which the rate falls to a tenth.
    config.average_decay = 0.999  # Of the generator's exponential moving average (EMA).
    config.flip = False  # Mirror half of the real images.
    config.balance = 0.0  # 0 draws age groups as often as the data has them, 1 equally often.
    config.critic_head_start = 0  # Steps for which only the discriminator trains.
    config.precision = "auto"  # Mixed precision (bfloat16) on accelerators, float32 on a CPU.

    # The encoder, which is trained last. A resume may change it.
    config.encoder_pairs = 100_000  # 0 means no encoder, and so no `age` or `edit`.
    config.encoder_ratio = 2.0  # The most pairs per image that the GAN saw. 0 means no limit.

    # Scoring, which picks each stage's best checkpoint. A resume may change it.
    config.score = score = ConfigDict()
    score.metric = "auto"  # fid, fid_75px or none. auto is fid, or on a CPU fid_75px.
    score.every = 10_000
    score.samples = 5000  # fid_75px uses at most 1,000.

    # Bookkeeping, which a resume may change.
    config.log_every = 100
    config.sample_every = 2000
    config.checkpoint_every = 2000
    config.max_minutes = 0.0  # Save and stop after this long. 0 means never.
    return config
