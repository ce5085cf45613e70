"""The model functions by name: the one list behind the command line and the conformance tests."""

from collections.abc import Callable
from typing import Any

from regressa.models.elastic_net import elastic_net
from regressa.models.glm import glm
from regressa.models.lm import lm
from regressa.models.multinomial import multinomial

MODELS: dict[str, Callable[..., Any]] = {"lm": lm, "glm": glm, "multinomial": multinomial, "elastic_net": elastic_net}
