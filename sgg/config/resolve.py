"""From layers of settings to those of one trial. Experiment files and the Python API both come through here."""

from collections.abc import Callable, Mapping
from typing import Any

from sgg.config.plugins import Code
from sgg.config.recipes import on_recipe
from sgg.config.trial import own_modules

Layer = Mapping[str, Any]  # by dotted key


def resolve(*, shared: Layer, method: Layer, later: Layer, axes: Layer, find: Callable[[str], Code]) -> dict[str, Any]:
    """Later layers win: the recipe, the settings that all trials share, the method's, and any that come `later`.

    `axes` are the data, backbone, mode and seed, and `find` gives the code of a user's module.
    """
    settings = on_recipe({**shared, **method, **later, **axes})
    return settings | {"code": {module: find(module) for module in own_modules(settings)}}
