"""Every public name is on an API page, with a numpydoc docstring whose examples run."""

import doctest
import inspect
import re
import warnings
from operator import attrgetter
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import distspace as ds

LOSSES = [
    f"losses.{name}"
    for name, value in vars(ds.losses).items()
    if inspect.isclass(value) and ds.Loss in value.__mro__[1:] and not name.startswith("_")
]
NAMES = sorted({*ds.__all__, *LOSSES} - {"losses"})
PUBLIC = pytest.mark.parametrize("name", NAMES)


def sections(value):
    """The text under each heading of the object's own docstring."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.cleandoc(value.__doc__ or ""), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section):
    """The names that a section describes, as in "a, b : float" and an indented line."""
    lines = re.findall(r"^(\*{0,2}\w+(?:, \*{0,2}\w+)*)(?: :.*)?\n +\S", section, re.M)
    return {name.lstrip("*") for line in lines for name in line.split(", ")}


def parameters(value):
    if inspect.isclass(value) and issubclass(value, Exception):
        return set()
    return {name for name in inspect.signature(value).parameters if not name.startswith("_")}


def test_the_api_pages_list_each_name_once():
    pages = (Path(__file__).parent.parent / "docs" / "api").glob("*.md")
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    assert sorted(re.findall(r"^::: distspace\.(\S+)", text, re.M)) == NAMES


@PUBLIC
def test_the_docstring_is_complete(name):
    value = attrgetter(name)(ds)
    found = sections(value)
    described = entries(found.get("Parameters", ""))
    assert described <= parameters(value), "it describes a parameter that is not there"
    # The fields of a result are attributes to its reader, who never constructs one.
    assert parameters(value) <= described | entries(found.get("Attributes", ""))
    if not inspect.isclass(value) and inspect.signature(value).return_annotation not in (
        None,
        "None",
    ):
        assert "Returns" in found
    assert ">>>" in found.get("Examples", "")


@PUBLIC
def test_the_examples_run(name, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    value = attrgetter(name)(ds)
    # A class's methods have examples too, and the API pages show those that it inherits.
    members = inspect.getmembers_static(value) if inspect.isclass(value) else []
    owners = [(name, value)] + [
        (f"{name}.{key}", member)
        for key, member in members
        if not key.startswith("_")
        and getattr(getattr(member, "fget", member), "__module__", "").startswith("distspace")
    ]
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for title, owner in owners:
        scope = {"np": np, "ds": ds, "__name__": "__main__"}
        test = doctest.DocTestParser().get_doctest(owner.__doc__ or "", scope, title, None, None)
        with warnings.catch_warnings():
            runner.run(test, out=report.append)
    assert not report, "".join(report)
