"""Grade earthquake damage by street block from one overhead image.

The Python API is in `geodamage.workflows`.
"""

__version__ = "0.1.0"
