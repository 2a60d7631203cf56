"""Whole jobs, one a module. These are the Python API."""

from geodamage.workflows.mapping import map_damage
from geodamage.workflows.planning import plan_map
from geodamage.workflows.revising import evaluate, report
from geodamage.workflows.survey import Request

__all__ = ["Request", "evaluate", "map_damage", "plan_map", "report"]
