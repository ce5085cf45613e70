"""Write api.md from the public signatures and docstrings."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import regressa as rg
import regressa.sklearn
from regressa.models.catalogue import MODELS

PAGE = Path(__file__).with_name("api.md")
OPENING = """\
# API reference

`import regressa as rg`. `help()` on any name describes its options, and [Choosing a model](choosing.md) leads to each
model's page. What is not listed here or in the manual is internal, and may change.
`python docs/api.py` writes this page."""


def call(name: str, function: Any) -> str:
    """The signature without its types."""
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return f"`{name}{found.replace(parameters=bare, return_annotation=found.empty)}`"


def purpose(item: Any) -> str:
    text = inspect.cleandoc(item.__doc__ or "") if inspect.isclass(item) else inspect.getdoc(item) or ""
    return re.sub(r" See docs/\S+", "", " ".join(text.split("\n\n")[0].split()))


def entry(name: str, item: Any) -> str:
    plain = not callable(item) or (inspect.isclass(item) and issubclass(item, Exception | rg.Link))
    return f"- {f'`{name}`' if plain else call(name, item)}" + (f": {text}" if (text := purpose(item)) else "")


def fits_of(model: Any) -> tuple[type, ...]:
    returned = inspect.signature(model, eval_str=True).return_annotation
    return get_args(returned) or (returned,)


def members(kind: type, described: dict[Any, str]) -> Iterator[str]:
    """Each is described under the first class that has it."""
    bare, earlier = [], {}
    for name in (name for name in dir(kind) if name[0] != "_"):
        member = inspect.getattr_static(kind, name)
        if name in ("get", "items", "keys", "values"):
            continue
        if (first := described.setdefault(id(member), kind.__name__)) != kind.__name__:
            earlier.setdefault(first, []).append(f"`{name}`")
        elif inspect.isfunction(member):
            yield entry(name, getattr(kind, name))
        elif hasattr(member, "__get__") and purpose(member):
            yield f"- `{name}`: {purpose(member)}"
        else:
            bare.append(f"`{name}`")
    bare += [
        f"`{name}`" for name in getattr(kind, "__dataclass_fields__", ()) if name[0] != "_" and not hasattr(kind, name)
    ]
    if bare:
        yield f"- {', '.join(bare)}"
    yield from (f"- As in `{first}`: {', '.join(names)}" for first, names in earlier.items() if first != "Fit")


def page() -> str:
    public = {name: getattr(rg, name) for name in rg.__all__}
    fits = list(dict.fromkeys([rg.Fit, rg.GlmFit, *(kind for model in MODELS.values() for kind in fits_of(model))]))
    fits += [item for name, item in public.items() if re.search("Fits?$", name) and item not in fits]
    classes = {name: item for name, item in public.items() if inspect.isclass(item) and item not in fits}
    errors = {name: item for name, item in classes.items() if issubclass(item, Exception)}
    groups = {
        "Models": {f"rg.{name}": model for name, model in MODELS.items()},
        "Validation, comparison and other functions": {
            f"rg.{name}": item for name, item in public.items() if inspect.isfunction(item) and name not in MODELS
        },
        "Files, families and priors": {f"rg.{name}": item for name, item in classes.items() if name not in errors},
        "Metrics": {
            f"rg.metrics.{name}": getattr(rg.metrics, name) for name in rg.metrics.__all__ if name[0].islower()
        },
        "Examples": {f"rg.examples.{name}": each.simulate for name, each in rg.examples.EXAMPLES.items()},
        "scikit-learn": {
            f"regressa.sklearn.{name}": getattr(regressa.sklearn, name) for name in regressa.sklearn.__all__
        },
        "Errors": {f"rg.{name}": item for name, item in errors.items()},
    }
    parts = [OPENING]
    for title, items in groups.items():
        parts += [f"## {title}", "\n".join(entry(name, item) for name, item in items.items())]
    parts += ["## Fits", "Every fit has the members of `Fit`."]
    described: dict[Any, str] = {}
    for kind in fits:
        makers = ", ".join(f"`{name}`" for name, model in MODELS.items() if kind in fits_of(model))
        parts += [f"### {kind.__name__}", f"From {makers}. " * bool(makers) + purpose(kind)]
        parts.append("\n".join(members(kind, described)))
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
