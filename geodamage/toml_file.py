"""Pipeline files: TOML checked against a schema, with paths relative to the file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    create_model,
)

from geodamage.errors import InputError
from geodamage.migrations.settings import upgrade_pipeline

FORMAT = 2
KINDS = ("map", "train", "recipe", "compare")


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    path = os.path.expandvars(path)
    if not path or "://" in path or info.context is None:
        return path
    return os.path.normpath(Path(info.context, Path(path).expanduser()))


def _name_or_folder(model: str, info: ValidationInfo) -> str:
    folder = _beside_the_file(model, info)
    return folder if Path(folder).is_dir() or Path(model).name != model else model


def _as_list(value: object) -> object:
    """One text stands for a list of it, and "" for an empty list."""
    if not isinstance(value, str):
        return value
    return [value] if value else []


Located = Annotated[str, AfterValidator(_beside_the_file)]
one_or_many = BeforeValidator(_as_list)
Paths = Annotated[tuple[Located, ...], one_or_many]
ModelName = Annotated[str, AfterValidator(_name_or_folder)]


class Table(BaseModel):
    """Base of every schema. An unknown key is an error, in nested dataclasses too."""

    model_config = ConfigDict(extra="forbid", frozen=True)


T = TypeVar("T", bound=Table)


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Text needs straight quotes, "
            "and a Windows path needs 'single quotes'."
        ) from error


def checked(schema: type[T], content: dict[str, Any], path: str | Path) -> T:
    """Validate a file's content, and name the first key that is wrong."""
    try:
        return schema.model_validate(content, context=Path(path).resolve().parent)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the more useful to hear.
        fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        unknown = fault["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        cause = "no such key" if unknown else fault["msg"]
        raise InputError(f"{path}: {key}: {cause}. See docs/pipelines.md.") from error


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
        upgrade_pipeline(content, path)
    kind = next((kind for kind in KINDS if kind in content), None)
    if kind is None:
        found = ", ".join(content) or "nothing"
        raise InputError(
            f"{path}: holds {found}, but needs [[map]], [train], [recipe] or [compare]."
        )
    return kind, content


def job_of(schema: type[T], kind: str, content: dict[str, Any], path: str | Path) -> T:
    """Check a file that holds the one table, and return that table."""
    fields: dict[str, Any] = {kind: (schema, ...)}
    whole_file = create_model("Pipeline", __base__=Table, **fields)
    job: T = getattr(checked(whole_file, content, path), kind)
    return job
