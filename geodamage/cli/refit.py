"""geodamage refit"""

from subprocess import list2cmdline
from typing import Any

import click

from geodamage.cli import options


@click.command("refit", short_help="Learn from your labels, and map the rest anew.")
@options.folder
@options.labels
@options.wording
@options.assume_crs
def command(folder: str, **arguments: Any) -> None:
    """Learn from the answers and labels in FOLDER, and map its sites, buildings and blocks anew.

    Forty answers from review or twenty labelled blocks can help. The model changes only if
    cross-validation shows a gain, and is saved in FOLDER/model, for `map --model`.
    """
    from geodamage.outputs import terminal
    from geodamage.outputs.rendering import number, percent
    from geodamage.workflows import refit

    found = refit(folder, **arguments)
    terminal.show_map(found.damage_map, folder)
    terminal.say()
    rows: list[tuple[str, ...]] = []
    if found.f1_before is not None:
        name = f"F1 on {found.examples} buildings, sites or squares"
        rows.append((name, number(found.f1_before, 2), number(found.f1_after, 2)))
    if found.before and found.after:
        scores = (found.before, found.after)
        on = f"on {found.before['blocks']} labelled blocks"
        rows.append((f"Accuracy {on}", *(percent(score["overall_accuracy"]) for score in scores)))
        rows.append((f"Kappa {on}", *(number(score["kappa"], 2) for score in scores)))
    if rows:
        terminal.show_table(["", "Before", "After, cross-validated"], rows)
    if found.learned:
        terminal.say("The model has learned from the labels, and the whole map is drawn anew.")
    else:
        terminal.say(
            "The labels are too few, one-sided, or no clear help in cross-validation. So the model "
            "is not refitted, and the other blocks keep their class from `map`."
        )
    terminal.say()
    blocks = found.damage_map.blocks.set_index("block_id").loc[found.label_next]
    terminal.show_table(
        ["Label these next", "Class", "Streets"],
        blocks[["damage", "streets"]].fillna("").itertuples(),
        text_columns=3,
    )
    if found.learned:
        terminal.say(
            f"To use it in another folder: --model {list2cmdline([str(found.model_folder)])}"
        )
