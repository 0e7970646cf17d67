"""Reading a plan's data once before anything starts, so that bad input is refused and does not fail trial by trial."""

from orchestrator.plan import Plan
from sgg.data.words import without_vector
from sgg.errors import some
from sgg.training.inputs import Inputs


def preflight(plan: Plan) -> list[str]:
    """Notices about the data, which do not stop the run."""
    notices = []
    distinct = {}
    for draft in plan.drafts:
        config = draft.config
        rules = config.logit_module == "camodule" and config.camodule.rules
        reads = config.data, config.word_vectors, config.model.embedding, config.evaluation, config.select_by, rules
        distinct[reads] = draft
    for draft in sorted(distinct.values(), key=lambda draft: draft.config.data):
        inputs, name = Inputs.load(draft.config), draft.cell.dataset
        for search in plan.searches:
            if search.draft.cell.dataset == name:
                inputs.require(search.spec.metric, f"search.{search.name}.metric")
        if inputs.dataset.problems:
            notices.append(f"{name} has flaws that training survives: see 'sgg data check {draft.config.data}'.")
        if inputs.word_vectors is None:
            notices.append(f"{name} has no word vectors, so label embeddings start at random.")
        elif unknown := without_vector(inputs.word_vectors, inputs.dataset.classes):
            notices.append(f"{name}: no word vector, so a random embedding, for {some(unknown, 20)}.")
    return list(dict.fromkeys(notices))
