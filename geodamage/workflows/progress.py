"""How a long job tells its caller how far it has come."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # steps done, and steps in all


def silent(done: int, total: int) -> None:
    """Show no progress."""
