"""Whole jobs, one a module. These are the Python API.

Those that need torch are imported from their own modules: `training` and `explaining`.
"""

from geodamage.workflows.datasets import build_dataset
from geodamage.workflows.mapping import map_damage
from geodamage.workflows.planning import plan_map
from geodamage.workflows.refitting import refit
from geodamage.workflows.request import Request
from geodamage.workflows.reviewing import review
from geodamage.workflows.revising import evaluate, report

__all__ = [
    "Request",
    "build_dataset",
    "evaluate",
    "map_damage",
    "plan_map",
    "refit",
    "report",
    "review",
]
