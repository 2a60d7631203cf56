"""Grade earthquake damage by street block from one overhead image.

The Python API is in `geodamage.workflows`.
"""

import os

__version__ = "0.3.0"

# ONNX Runtime reports to Microsoft unless this is set before it loads, in every worker too.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
