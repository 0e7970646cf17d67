"""Making users' own parts, and holding them to their contracts."""

from typing import Any

from torch import Tensor

from sgg.config.plugins import describe_error, load_class, module_of
from sgg.config.trial import TrialConfig
from sgg.errors import InputError
from sgg.methods.rules import Rule


def own_part(config: TrialConfig, slot: str, base: type[Any], *arguments: Any, **keywords: Any) -> Any:
    part = getattr(config, slot)
    code = config.code.get(module_of(part))
    kind = load_class(part, code, base)
    try:
        made = kind(*arguments, **keywords, **getattr(config, f"{slot}_options"))
    except Exception as error:  # it is the user's code, which can raise anything
        raise InputError(f"{part} cannot be made with its {slot}_options. {describe_error(error, code)}") from error
    if slot in ("objective", "decision") and any(each.requires_grad for each in made.parameters()):
        raise InputError(f"{part} has parameters, which nothing would train. Put them in a head or a logit_module.")
    return made


class CheckedRule(Rule):
    """Ranking and pruning would go wrong in silence on scores that are negative or above the ceiling."""

    def __init__(self, rule: Rule, name: str) -> None:
        super().__init__()
        self.rule, self.name, self.ceiling = rule, name, rule.ceiling

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        scores = self.rule(logits, classes)
        if scores.shape != logits.shape or ((scores < 0) | (scores[:, 1:] > self.ceiling).any(1, keepdim=True)).any():
            raise InputError(f"{self.name} must give a score from 0 to its ceiling for each logit, as softmax does.")
        return scores
