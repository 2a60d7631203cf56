"""Model cards and pipeline files of earlier formats."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from geodamage.models.card import FORMAT, Calibration
from geodamage.notes import note

# For the networks of 0.1.0 and 0.2.0, and those trained from them, by that release's format.
EARLIER_CALIBRATIONS = {
    1: Calibration(0.009, 0.961, 1.028, -2.597, 1.72),
    2: Calibration(0.028, 1.279, 1.184, -2.911, 1.779),
}


def upgrade_card(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `card.json` in the current format."""
    upgraded = {name: value for name, value in fields.items() if name not in ("lean", "confidence")}
    if fields["cover"]:
        upgraded["cover"] = asdict(upgrade_calibration(fields["cover"]))
    # Format 1's `refit` turned the rate floor off at the least sign of mild labels, and hid rubble.
    if fields["format"] == 1 and "refit" in fields.get("training", {}):
        upgraded["rate_floor"] = True
    return upgraded | {"format": FORMAT}


def upgrade_calibration(fields: dict[str, Any]) -> Calibration:
    """Return a stored calibration. Of an earlier format's, only what `refit` learned is kept."""
    if "rubble_from" in fields:
        return Calibration(**fields)
    # 0.2.0 stored 0.1.0's calibration in its own format, but with no threshold that moves.
    version = 2 if fields.get("rubble_rise") else 1
    return replace(EARLIER_CALIBRATIONS[version], learned=fields.get("learned"))


def upgrade_pipeline(content: dict[str, Any], path: str | Path) -> None:
    """A recipe of format 1 also calibrated its model, by rules that are gone."""
    recipe = content.get("recipe")
    for key in ("folds", "cover"):
        if isinstance(recipe, dict) and recipe.pop(key, None):
            note(Path(path).name, f"`{key}` is not used. Run pipelines/calibrate.py on the model.")
