"""What the terminal and the report say of a trained model, in the same words."""

from collections.abc import Mapping
from typing import Any

COVER_FIGURES = {
    "rubble_found": "Labelled rubble found",
    "false_rubble": "Standing taken for rubble",
    "rubble_kept": "Unlabelled rubble kept",
    "cloud_unseen": "Drawn cloud left unseen",
    "loss": "Loss",
}
EFFECTS = {
    "new": "Sites, buildings and damage rates will change, as the cover map has learned.",
    "start": "Sites, buildings and damage rates will not change from those of the model that it "
    "started from. For that, train on graded buildings, or use refit.",
    "default": "Sites, buildings and damage rates will be those of the default model, as this one "
    "has no cover map of its own. It changes only the classes of blocks.",
    None: "This model classes pictures, and cannot make a map.",
}


def effect(found: Mapping[str, Any]) -> str:
    """Say whether sites and buildings will change."""
    return EFFECTS[found["sites_from"]]


def untested(found: Mapping[str, Any]) -> str:
    """Say why accuracy and kappa would mean nothing, if they would."""
    held = [name for name, count in zip(found["classes"], found["support"], strict=True) if count]
    if len(held) > 1:
        return ""
    return (
        f"The classes are not tested: all {found['images']} {found['split']} images are {held[0]}, "
        "so a model that always said so would be right. Label other classes in more places."
    )
