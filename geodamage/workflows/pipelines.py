"""Pipeline files. Each holds one kind of job, named by its table."""

from pathlib import Path
from typing import Any

from pydantic import create_model

from geodamage.errors import InputError
from geodamage.notes import note
from geodamage.toml_file import T, Table, checked, read_toml

FORMAT = 2
KINDS = ("map", "train", "recipe", "compare")


def read_pipeline(path: str | Path) -> tuple[str, dict[str, Any]]:
    """Return the file's kind and its content."""
    content = read_toml(path)
    version = str(content.pop("format", 1))
    if version not in ("1", str(FORMAT)):
        raise InputError(
            f"{path}: its format is not {FORMAT} or lower, so it is for a later geodamage. Upgrade "
            "to run it."
        )
    if version == "1":
        _from_format_1(content, path)
    kind = next((kind for kind in KINDS if kind in content), None)
    if kind is None:
        found = ", ".join(content) or "nothing"
        raise InputError(
            f"{path}: holds {found}, but needs [[map]], [train], [recipe] or [compare]."
        )
    return kind, content


def _from_format_1(content: dict[str, Any], path: str | Path) -> None:
    """A recipe of format 1 also calibrated its model, by rules that are gone."""
    recipe = content.get("recipe")
    for key in ("folds", "cover"):
        if isinstance(recipe, dict) and recipe.pop(key, None):
            note(Path(path).name, f"`{key}` is not used. Run pipelines/calibrate.py on the model.")


def job_of(schema: type[T], kind: str, content: dict[str, Any], path: str | Path) -> T:
    """Check a file that holds the one table, and return that table."""
    fields: dict[str, Any] = {kind: (schema, ...)}
    whole_file = create_model("Pipeline", __base__=Table, **fields)
    job: T = getattr(checked(whole_file, content, path), kind)
    return job
