"""What each command does."""

import sys
from argparse import Namespace
from collections.abc import Container, Iterable, Sequence
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, get_args

import regressa
from regressa.cli import results
from regressa.cli.flags import flag, given, options_of, takes
from regressa.data.atomic import replacing, same_file, writable
from regressa.data.files import File, csv_text, write_table
from regressa.data.output import polars_frame
from regressa.data.source import Source
from regressa.design.recipe import has_random_terms
from regressa.display.summary import Grid, figure
from regressa.errors import OptionError, OutputError, listing, suggestion
from regressa.examples import EXAMPLES
from regressa.models.catalogue import MODELS
from regressa.models.coefficient_fit import CoefficientFit
from regressa.models.distribution import DistributionFit, estimates_density
from regressa.models.fit import Fit, load
from regressa.models.predicting import predict_to, predicted_chunks
from regressa.models.quantile import QuantilesFit


def _fits_of(model: Any) -> list[type[Any]]:
    """The classes that a model's results may have."""
    returned = signature(model, eval_str=True).return_annotation
    kinds = list(get_args(returned) or [returned])
    for kind in kinds:
        kinds += [each for each in kind.__subclasses__() if each not in kinds]
    return kinds


def members(name: str) -> list[Any]:
    """Each model's version of a method of its fits, once."""
    kinds = (kind for model in MODELS.values() for kind in _fits_of(model))
    return list(dict.fromkeys(getattr(kind, name) for kind in kinds if hasattr(kind, name)))


def fit(arguments: Namespace) -> None:
    data, options = _data(arguments, [arguments.formula]), _model_options(arguments)
    name = _model_for(arguments, options)
    shown = given(arguments, CoefficientFit.tidy) | given(arguments, CoefficientFit.summary)
    if foreign := shown.keys() - _inference_of(MODELS[name]):
        raise OptionError(f"The model {name} has no errors or checks for {_flags(foreign)}.")
    _check_outputs([arguments.save, arguments.report], data)
    if "by" in options and (arguments.report or arguments.table or "checks" in shown):
        raise OptionError("With --by there is no single model to report on, check or tabulate. Fit one group.")
    fitted: Any = MODELS[name](arguments.formula, data, **options)
    # Whatever can still be refused comes before anything is written.
    text = (
        results.as_json(results.description(fitted, arguments)) if arguments.json else results.text(fitted, arguments)
    )
    if arguments.report:
        fitted.report(arguments.report, **given(arguments, fitted.report))
    if arguments.save:
        fitted.save(arguments.save)
    print(text)


def predict(arguments: Namespace) -> None:
    model, data = load(arguments.model), File(arguments.data, **given(arguments, File))
    _check_outputs([arguments.output], data, arguments.model)
    options = _accepted(arguments, members("predict"), model.predict)
    if arguments.output:
        predict_to(model, data, arguments.output, options)
        return
    for index, chunk in enumerate(predicted_chunks(model, data, options)):
        sys.stdout.write(csv_text(chunk, header=not index))


def score(arguments: Namespace) -> None:
    data = File(arguments.data, **given(arguments, File))
    if not isinstance(model := load(arguments.model), Fit | QuantilesFit):
        raise OptionError("A model for each group has no single score. Use predict, and compare within the groups.")
    scores = model.score(data, **_accepted(arguments, members("score"), model.score))
    rows = [(name, figure(value, 7)) for name, value in scores.items()]
    print(results.as_json(scores) if arguments.json else Grid(("metric", "value"), rows, "lr").text())


def sample(arguments: Namespace) -> None:
    if not isinstance(model := load(arguments.model), DistributionFit):
        raise OptionError("Rows are drawn from a density, and this model predicts a response. Use predict.")
    if arguments.output is not None and same_file(writable(arguments.output), arguments.model):
        raise OutputError(f"'{arguments.output}' is an input of this command. Write to another file.")
    rows = polars_frame(Source(model.sample(arguments.rows, **given(arguments, model.sample))), arguments.rows)
    if arguments.output is None:
        sys.stdout.write(csv_text(rows, header=True))
    else:
        write_table(rows, arguments.output)


def holdout(arguments: Namespace) -> None:
    data, shared = _data(arguments, [arguments.formula]), given(arguments, regressa.holdout)
    options = _model_options(arguments, shared)
    model = partial(MODELS[_model_for(arguments, options)], **options)
    result = regressa.holdout(model, arguments.formula, data, **shared)
    if arguments.json:
        print(
            results.as_json({"metric": result.metric, "train": dict(result.train_scores), "test": dict(result.scores)})
        )
    else:
        print(results.printed(result.summary()))


def compare(arguments: Namespace) -> None:
    data, shared = _data(arguments, arguments.formulas), given(arguments, regressa.compare)
    options = _model_options(arguments, shared)
    usual = {formula: _usual_model(options, formula) for formula in arguments.formulas}
    names = list(dict.fromkeys(usual.values()))
    if arguments.models is not None:
        names = list(map(str.strip, arguments.models.split(",")))
    for name in names:
        if name not in MODELS:
            raise OptionError(f"There is no model '{name}'. {suggestion(name, MODELS, 'models')}")
    own = {name: {key: options[key] for key in options_of(MODELS[name]) if key in options} for name in names}
    if foreign := options.keys() - {key for each in own.values() for key in each}:
        raise OptionError(f"None of {listing(names)} takes {_flags(foreign)}. Try other --models.")
    _check_outputs([arguments.plot], data)
    if arguments.plot is not None and Path(arguments.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OutputError(f"Cannot draw to '{arguments.plot}'. End its name in .png, .svg or .pdf.")
    models = {name: partial(MODELS[name], **each) for name, each in own.items()}
    if arguments.models is None and len(models) > 1:
        result = regressa.compare({text: (models[name], text) for text, name in usual.items()}, None, data, **shared)
    else:
        result = regressa.compare(models, arguments.formulas, data, **shared)
    if arguments.plot is not None:
        from matplotlib.figure import Figure

        blank = Figure((8, 2.5 + 0.4 * len(result.results)), layout="constrained")
        with replacing(arguments.plot) as stream:
            result.plot(ax=blank.add_subplot()).savefig(stream, format=Path(arguments.plot).suffix[1:].lower(), dpi=150)
    if arguments.json:
        print(results.as_json({"metric": result.metric, "models": result.table.to_dicts()}))
    else:
        print(results.printed(result.summary()))


def example(arguments: Namespace) -> None:
    simulate, formula, family = EXAMPLES[arguments.name]
    data = simulate()
    if arguments.output is not None:
        write_table(data, arguments.output)
    model = MODELS[_usual_model({"family": family}, formula)]
    print(f"{simulate.__doc__}\n\n{model(formula, data, family=family)}")


def _data(arguments: Namespace, formulas: Sequence[str]) -> File:
    if "~" in arguments.data and not all("~" in formula for formula in formulas):
        command = arguments.run.__name__
        raise OptionError(f'The data comes first, then the formula: regressa {command} cars.csv "dist ~ speed".')
    return File(arguments.data, **given(arguments, File))


def _model_options(arguments: Namespace, without: Container[str] = ()) -> dict[str, Any]:
    return {
        name: value
        for model in MODELS.values()
        for name, value in given(arguments, model).items()
        if name not in without
    }


def _model_for(arguments: Namespace, options: dict[str, Any]) -> str:
    name = arguments.model or _usual_model(options, arguments.formula, arguments.formula.lstrip().startswith("~"))
    if foreign := options.keys() - options_of(MODELS[name]).keys():
        raise OptionError(f"The model {name} does not take {_flags(foreign)}. Try another --model.")
    return name


def _flags(options: Iterable[str]) -> str:
    return listing(map(flag, sorted(options)))


def _usual_model(options: dict[str, Any], formula: str, one_sided: bool = False) -> str:
    if isinstance(options.get("start"), dict) and options.keys() <= options_of(MODELS["nls"]).keys():
        return "nls"
    if has_random_terms(formula):
        return "mixed"
    suited = [name for name, model in MODELS.items() if estimates_density(model) == one_sided]
    return next((name for name in suited if takes(MODELS[name], options)), suited[0] if one_sided else "glm")


def _inference_of(model: Any) -> set[str]:
    """The options of the tables and summaries that a model's fits have."""
    fits = [kind for kind in _fits_of(model) if issubclass(kind, Fit)]
    return {
        name
        for kind in fits
        for member in ("tidy", "summary")
        if hasattr(kind, member)
        for name in options_of(getattr(kind, member))
        if name != "checks" or getattr(kind, "_has_checks", True)
    }


def _accepted(arguments: Namespace, general: Sequence[Any], own: Any) -> dict[str, Any]:
    options = {name: value for each in general for name, value in given(arguments, each).items()}
    if foreign := options.keys() - options_of(own).keys():
        raise OptionError(f"This kind of model does not take {_flags(foreign)}.")
    return options


def _check_outputs(paths: list[str | None], data: File, model: str | None = None) -> None:
    """Before the work, so that none is lost."""
    targets = [writable(path) for path in paths if path is not None]
    for target in targets:
        if Source(data).includes(target) or (model and same_file(target, model)):
            raise OutputError(f"'{target}' is an input of this command. Write to another file.")
        if targets.count(target) > 1:
            raise OutputError(f"'{target}' is named for two outputs. Give each its own file.")
