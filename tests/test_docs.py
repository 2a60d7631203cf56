"""The manual's links lead somewhere, and the Python API is documented whole."""

import inspect
import re

import pytest
from helpers import ROOT

from geodamage import workflows
from geodamage.options import OPTIONS
from geodamage.workflows.explaining import explain
from geodamage.workflows.training import train

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data/README.md"]
PUBLIC = [getattr(workflows, name) for name in workflows.__all__]
FUNCTIONS = [*filter(inspect.isfunction, PUBLIC), workflows.fetch, train, explain]
REFERENCE = (ROOT / "docs/python.md").read_text("utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_documents_its_parameters_and_shows_an_example(function):
    arguments, example = inspect.getdoc(function).split("Args:")[1].split("Example::")
    assert re.findall(r"^    (\w+): ", arguments, re.M) == [*inspect.signature(function).parameters]
    assert f"{function.__name__}(" in example and f"{function.__name__}(" in REFERENCE


def test_the_reference_has_every_argument_of_a_request():
    assert [name for name in OPTIONS if f"`{name}`" not in REFERENCE] == []
