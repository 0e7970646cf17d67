"""The recipes: named starting values for the training settings."""

from typing import Any

from sgg.utils.settings import names_among

# The papers' code multiplies its configured rate by the batch size. These are the products.
_RECIPES: dict[str, dict[str, Any]] = {
    "reference": {"optimizer": "sgd", "lr": 0.12, "batch_size": 12, "steps": 50_000, "schedule": "plateau"},
    "eicr": {
        "optimizer": "sgd",
        "lr": 0.004,
        "batch_size": 4,
        "steps": 120_000,
        "schedule": "multistep",
        "milestones": [56_000, 96_000],
        "pairs_per_image": 256,
        "positives_per_image": 64,
        "validate_every": 10_000,
    },
    "adamw": {
        "optimizer": "adamw",
        "lr": 0.002,
        "weight_decay": 0.05,
        "batch_size": 24,
        "steps": 3000,
        "warmup_steps": 100,
        "schedule": "cosine",
        "validate_every": 500,
    },
}
_REFERENCE_TRANSFORMER = {
    "lr": 0.016,
    "batch_size": 16,
    "steps": 16_000,
    "schedule": "multistep",
    "milestones": [10_000, 16_000],
}
RECIPES = list(_RECIPES)


def on_recipe(settings: dict[str, Any]) -> dict[str, Any]:
    """Flat settings, with their `recipe` replaced by the values that it starts them from."""
    [name] = names_among([settings.get("recipe", "reference")], RECIPES, "recipe")
    special = (name, settings["backbone"].lower()) == ("reference", "transformer")
    train = {
        f"train.{key}": value for key, value in (_RECIPES[name] | (_REFERENCE_TRANSFORMER if special else {})).items()
    }
    return train | {key: value for key, value in settings.items() if key != "recipe"}
