"""The model functions by name: the one list behind the command line and the conformance tests."""

from collections.abc import Callable
from typing import Any

from regressa.models.bayes import bayes
from regressa.models.density import density
from regressa.models.dynamic import dynamic
from regressa.models.elastic_net import elastic_net
from regressa.models.forest import forest
from regressa.models.glm import glm
from regressa.models.gmm import gmm
from regressa.models.gp import gp
from regressa.models.hmm import hmm
from regressa.models.kernel import kernel
from regressa.models.lm import lm
from regressa.models.loess import loess
from regressa.models.mdn import mdn
from regressa.models.mixed import mixed
from regressa.models.mixture import mixture
from regressa.models.mlp import mlp
from regressa.models.multinomial import multinomial
from regressa.models.nls import nls
from regressa.models.piecewise import piecewise
from regressa.models.quantile import quantile
from regressa.models.rbf import rbf
from regressa.models.student import student
from regressa.models.svr import svr
from regressa.models.tree import tree

KEEP_MISSING = (tree, forest)  # the rows whose predictors are missing
MODELS: dict[str, Callable[..., Any]] = {
    model.__name__: model
    for model in (
        lm,
        glm,
        multinomial,
        elastic_net,
        quantile,
        student,
        mixed,
        mixture,
        hmm,
        tree,
        forest,
        svr,
        rbf,
        loess,
        kernel,
        density,
        gmm,
        gp,
        nls,
        piecewise,
        bayes,
        mlp,
        mdn,
        dynamic,
    )
}
