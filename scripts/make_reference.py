"""Write the manual's two reference pages from the code. A test fails while they are out of date.

python -m scripts.make_reference
"""

import re
from pathlib import Path

import click

from geodamage.cli import main
from geodamage.options import DEFAULT_MODEL
from scripts.column_meanings import SECTIONS

DOCS = Path(__file__).parents[1] / "docs"
MADE_BY = "<!-- Do not edit. Run: python -m scripts.make_reference -->"
OPTIONS_INTRODUCTION = """\
# Commands and options

This page has the same words as the built-in help. An option that several commands share is
explained once.

    geodamage map --help"""
COLUMNS_INTRODUCTION = """\
# Layers and columns

These are the layers of `damage.gpkg`. A layer or column is there only if the map has its input.
Where nothing was assessed, a count is null and not 0. Layer `sectors` has your sectors, and table
`about` says how the map was made. For example, this QGIS filter on `collapses` shows the ten most
urgent sites:

    "rank" <= 10"""


def options_page() -> str:
    """Return every command with its options, in the words of `--help`."""
    parts = [MADE_BY, OPTIONS_INTRODUCTION]
    explained: set[tuple[str, str]] = set()
    # Most options are those of `map`, so it comes first.
    for name, command in ({"map": main.commands["map"]} | dict(main.commands)).items():
        context = click.Context(command, info_name=f"geodamage {name}")
        usage = " ".join(command.collect_usage_pieces(context)[1:])
        parts.append(f"## `{f'{name} {usage}'.strip()}`")
        parts.append(command.get_short_help_str(limit=100))
        options = [option for option in command.params if isinstance(option, click.Option)]
        rows = [_option_row(option, context) for option in options]
        if new := [row for row in rows if row not in explained]:
            parts.append(_table("Option", new))
        shared = [
            f"`{option.opts[-1]}`"
            for option, row in zip(options, rows, strict=True)
            if row in explained
        ]
        if shared:
            parts.append(f"It {'also ' if new else ''}takes {', '.join(shared)}.")
        explained.update(rows)
    return "\n\n".join(parts) + "\n"


def _option_row(option: click.Option, context: click.Context) -> tuple[str, str]:
    record = option.get_help_record(context)
    assert record
    flags, meaning = record
    meaning = meaning.replace(f"[default: {DEFAULT_MODEL}]", "[default: cct]")  # as it is unset
    meaning = re.sub(r"\s*\[x>=\d+\]|; x>=\d+", "", meaning)
    meaning = re.sub(r"\[default: (.*?)\]", r"Default: \1.", meaning)
    meaning = meaning.replace("[required]", "Required.").replace("<", "&lt;")
    return f"`{flags}`".replace("|", r"\|"), " ".join(meaning.split())


def columns_page() -> str:
    """Return every layer with its columns."""
    parts = [MADE_BY, COLUMNS_INTRODUCTION]
    for section in SECTIONS:
        heading = " and ".join(f"`{layer}`" for layer in section.layers) or "In several layers"
        rows = [
            (", ".join(f"`{name}`" for name in names.split()), f"{meaning}.")
            for names, meaning in section.meanings.items()
        ]
        parts += [f"## {heading}", section.introduction, _table("Column", rows)]
    return "\n\n".join(parts) + "\n"


def _table(subject: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {name} | {meaning} |" for name, meaning in rows]
    return "\n".join([f"| {subject} | Meaning |", "|---|---|", *lines])


PAGES = {DOCS / "options.md": options_page, DOCS / "columns.md": columns_page}

if __name__ == "__main__":
    for path, make in PAGES.items():
        path.write_text(make(), "utf-8")
