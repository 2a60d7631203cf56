"""Tests map with a small fixed model, unless they name another. This runs before any import."""

import os
from pathlib import Path

import pytest

os.environ["GEODAMAGE_MODEL"] = str(Path(__file__).parent / "tests/model")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    for item in items:
        mark = item.get_closest_marker("slow")
        if mark and not config.getoption("--slow"):
            case = item.name.partition("[")[2]
            if not case.startswith(tuple(mark.kwargs.get("but", ()))):
                item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))
