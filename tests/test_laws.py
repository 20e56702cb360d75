"""The laws: equalities between two ways to one result, on drawn combinations of options.

`PATTA_LAWS=1,2,3` makes this a long run, with a new cover for each of those seeds. A case that
fails prints the `PATTA_LAW_CASE` that runs it alone. laws/__init__.py says what is where.
"""

import ast
import inspect
import itertools
import os
from contextlib import contextmanager

import pytest
import typer
from laws import equalities, options, perfection, resuming
from laws.cover import Space
from laws.setups import Setup

import patta as tta
from patta.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore:Dataset has no geotransform")

LAWS = {
    "copies": equalities.copies,
    "spelling": equalities.spelling,
    "storage": equalities.storage,
    "export": equalities.export,
    "doors": equalities.doors,
    "windows": equalities.windows,
    "devices": equalities.devices,
    "resuming": resuming.resuming,
    "resuming_each_option": resuming.resuming_each_option,
}

if alone := ast.literal_eval(os.environ.get("PATTA_LAW_CASE", "{}")):
    CASES = [options.QUICK.in_full(alone)] if "law" in alone else []
    EXACT_CASES = [] if "law" in alone else [perfection.SPACE.in_full(alone)]
elif "PATTA_LAWS" in os.environ:
    SEEDS = [int(seed) for seed in os.environ["PATTA_LAWS"].split(",")]
    CASES = [case for seed in SEEDS for case in options.long_cases(seed)]
    EXACT_CASES = [case for seed in SEEDS for case in perfection.long_cases(seed)]
else:
    CASES, EXACT_CASES = options.quick_cases(), perfection.quick_cases()


@pytest.fixture(scope="module")
def model_store(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@contextmanager
def shown_if_it_fails(space, case):
    brief = {option: case[option] for option in ("law", "task") if option in case}
    brief.update(space.brief(case))
    try:
        yield
    except Exception as error:
        again = f'PATTA_LAW_CASE="{brief}" pytest tests/test_laws.py -k drawn'
        raise AssertionError(f"{error}\nRun it alone with:\n{again}") from error


def name_of(case):
    return f"{case.get('law', 'perfection')}-{case['task']}"


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_drawn_case_obeys_its_law(case, tmp_path, model_store):
    with shown_if_it_fails(options.QUICK, case):
        LAWS[case["law"]](Setup(case, tmp_path, model_store))


@pytest.mark.parametrize("case", EXACT_CASES, ids=name_of)
def test_a_drawn_exact_model_has_the_best_score(case, tmp_path):
    with shown_if_it_fails(perfection.SPACE, case):
        perfection.perfection(case, tmp_path)


@pytest.mark.parametrize(
    ("space", "cases"),
    [(options.QUICK, CASES), (perfection.SPACE, EXACT_CASES)],
    ids=["all", "exact"],
)
def test_every_pair_that_goes_together_is_met(space, cases):
    assert all(map(space.accepts, cases))
    met = {pair for case in cases for pair in itertools.combinations(case.items(), 2)}
    assert [pair for pair in space.pairs() if pair not in met and space.plainest(pair)] == []
    choices = {(option, value) for option in space.values for value in space.values[option]}
    assert choices == {choice for case in cases for choice in case.items()}


@pytest.mark.parametrize("rule", options.REFUSED, ids=lambda rule: rule[0])
def test_what_is_left_out_as_refused_is_refused(rule, tmp_path, model_store):
    others = Space(options.VALUES, [x for x in options.RULES if x is not rule])
    ((_, named),) = Space(options.VALUES, [rule]).rules
    mixes = itertools.product(*([x for x in options.VALUES[o] if x in named[o]] for o in named))
    found = (others.plainest([*zip(named, mix), ("model", "layer")]) for mix in mixes)
    case = next(filter(None, found), None) or others.plainest(
        [(option, next(iter(values))) for option, values in named.items()]
    )
    with pytest.raises((ValueError, TypeError)):
        Setup(case, tmp_path, model_store).save(tmp_path / "out")


def keywords_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {x.name for x in parameters if x.kind is x.KEYWORD_ONLY}


def test_every_keyword_and_flag_joins_the_laws():
    assert keywords_of(tta.Pipeline) == set(options.KEYWORDS)
    assert keywords_of(tta.Pipeline.save) == set(options.SAVE_KEYWORDS)

    parameters = typer.main.get_command(app).commands["predict"].params
    flags = {flag for parameter in parameters for flag in parameter.opts if flag[0] == "-"}
    drawn = {*options.KEYWORDS, *options.SAVE_KEYWORDS, "tta", "also", "out"} - {"on_error"}
    assert flags == {"--" + name.replace("_", "-") for name in drawn}
