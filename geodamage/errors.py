"""Errors that a user can cure. Each message is one line: the file, the cause and the cure."""


class GeodamageError(Exception):
    """Base of every error that the command line prints without a traceback."""


class InputError(GeodamageError):
    """A file or option cannot be used as given."""


class ModelError(GeodamageError):
    """A model folder is missing, damaged or unfit for the job."""


class OutputError(GeodamageError):
    """The output folder cannot be read or written."""


class ClusterError(GeodamageError):
    """The Dask cluster cannot be reached or cannot do the work."""
