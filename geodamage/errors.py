"""Errors that a user can cure. Each message is one line: the file, the cause and the cure."""

from geodamage.urls import without_urls


class GeodamageError(Exception):
    """Base of every error that the command line prints without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(without_urls(message))  # messages get pasted into mails and logs


class InputError(GeodamageError):
    """A file or option cannot be used as given."""


class ModelError(GeodamageError):
    """A model folder is missing, damaged or unfit for the job."""


class OutputError(GeodamageError):
    """The output folder cannot be read or written."""


class ClusterError(GeodamageError):
    """The Dask cluster cannot be reached or cannot do the work."""


class GpuError(GeodamageError):
    """A GPU cannot be used. The work goes on with the processor."""


class ServerError(GeodamageError):
    """A server is dead, busy or failing. The same request may work later."""
