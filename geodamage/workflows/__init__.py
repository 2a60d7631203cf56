"""Whole jobs, one a module. These are the Python API.

Those that need torch are imported from their own modules: `training` and `explaining`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geodamage.workflows.datasets import build_dataset as build_dataset
    from geodamage.workflows.fetching import fetch as fetch
    from geodamage.workflows.mapping import map_damage as map_damage
    from geodamage.workflows.merging import merge as merge
    from geodamage.workflows.planning import plan_map as plan_map
    from geodamage.workflows.refitting import refit as refit
    from geodamage.workflows.request import Request as Request
    from geodamage.workflows.reviewing import review as review
    from geodamage.workflows.revising import evaluate as evaluate
    from geodamage.workflows.revising import report as report

_MODULES = {
    "Request": "request",
    "build_dataset": "datasets",
    "evaluate": "revising",
    "map_damage": "mapping",
    "merge": "merging",
    "plan_map": "planning",
    "refit": "refitting",
    "report": "revising",
    "review": "reviewing",
}
__all__ = [*_MODULES]
_MODULES["fetch"] = "fetching"  # needs its extra, so `import *` must not load it


def __getattr__(name: str) -> object:
    """Import a job only when it is named, so that `report` does not wait for Dask to load."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
