"""The training core: data, models, debiasing methods, metrics and the training loop."""

# Part of every training run's key. Raise it with any change that moves a seeded run's losses or scores.
CORE_VERSION = 1
