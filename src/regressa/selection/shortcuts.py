"""Folds of lm and glm without refitting. They apply only where the answer is that of refitting."""

import numpy as np

from regressa.design.learning import learn_design
from regressa.families.catalogue import family_of, link_of
from regressa.models.glm import glm
from regressa.models.lm import lm
from regressa.models.response import check_response
from regressa.models.training import for_inference, ready
from regressa.selection.study import Entrant, Study
from regressa.solvers.leaving_out import LeftOut, first_point, without_each_fold, without_each_row
from regressa.solvers.likelihood import Likelihood
from regressa.solvers.methods import Method
from regressa.threads import import_aside

_MOST_GLM_FOLDS = 40  # a pass holds a tile's scores for each
_MOST_CELLS = 2**23  # of all the folds' cross-products


def quick_folds(study: Study, entrant: Entrant, loss: str | None) -> tuple[Likelihood, LeftOut] | None:
    """The results of each repeat in turn, if they can be had quickly along with the training `loss`."""
    likelihood, folds = _likelihood(study, entrant, loss), study.folds
    if likelihood is None:
        return None
    tiles, layout = likelihood.tiles, likelihood.tiles.design.layout
    singly = likelihood.linear and folds.singly
    many = folds.count > _MOST_GLM_FOLDS and not likelihood.linear
    if not singly and (many or folds.count * layout.working_size * layout.core_size > _MOST_CELLS):
        return None
    if (start := first_point(likelihood)) is None:
        return None
    if singly or not likelihood.linear:
        for_inference(tiles)
    if singly:
        return likelihood, without_each_row(likelihood, start)
    if not tiles.dense:
        import_aside("regressa.design.kernels.by_fold")
    found = [without_each_fold(likelihood, labels, folds.count, start) for labels in folds.labels]
    return likelihood, found[0] if len(found) == 1 else LeftOut(*map(np.concatenate, zip(*found, strict=True)))


def _likelihood(study: Study, entrant: Entrant, loss: str | None) -> Likelihood | None:
    candidate, recipe, folds = entrant.candidate, entrant.recipe, study.folds
    if candidate.function not in (lm, glm) or candidate.options.keys() - {"family", "link"}:
        return None
    # Levels do not count as learnt: a fold that lacks one has a singular information, and is refitted.
    if folds.forward or folds.count == 1 or recipe.absorbed or recipe.learns:
        return None
    family = family_of(candidate.options.get("family", "gaussian"))
    link = link_of(candidate.options.get("link"), family)
    if not Method(family).is_plain or loss not in (None, "deviance", family.name == "gaussian" and "squared"):
        return None
    tiles = ready(learn_design(recipe, study.table(entrant))[0])
    check_response(tiles, family)
    likelihood = Likelihood(tiles, family, link)
    return likelihood if likelihood.convex and likelihood.bounds == (-np.inf, np.inf) and tiles.design.size else None
