"""geodamage refit"""

from typing import Any

import click

from geodamage.cli import options


@click.command("refit", short_help="Learn from your labels, and regrade the other blocks.")
@options.folder
@options.labels
@options.wording
@options.assume_crs
def command(folder: str, **arguments: Any) -> None:
    """Learn from the blocks in FOLDER that you have `verified`, and rewrite its outputs.

    About twenty labels help, with both slight and damaged blocks among them. The adapted model is
    saved in FOLDER/model, for `map --model`.
    """
    from geodamage.outputs import terminal
    from geodamage.outputs.rendering import number, percent
    from geodamage.workflows import refit

    found = refit(folder, **arguments)
    terminal.show_map(found.damage_map, folder)
    terminal.say()
    if found.before and found.after:
        scores = {"Before": found.before, "After, cross-validated": found.after}
        rows = [
            (name, percent(score["overall_accuracy"]), number(score["kappa"], 2))
            for name, score in scores.items()
        ]
        terminal.show_table(
            [f"On {found.before['blocks']} labelled blocks", "Accuracy", "Kappa"], rows
        )
    if not found.learned:
        terminal.say(
            "The labels are too few, one-sided, or no help in cross-validation, so the other "
            "blocks keep their class."
        )
    blocks = found.damage_map.blocks.set_index("block_id").loc[found.label_next]
    terminal.show_table(
        ["Label these next", "Class", "Streets"],
        blocks[["damage", "streets"]].fillna("").itertuples(),
        3,
    )
    terminal.say(f"For the next scene: --model {found.model_folder}")
