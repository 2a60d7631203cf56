"""Tests map with a small fixed model, unless they name another. This runs before any import."""

import os
from pathlib import Path

os.environ["GEODAMAGE_MODEL"] = str(Path(__file__).parent / "tests/model")
