"""Finding the geodamage command and running it, clear of QGIS's own settings."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import QProcess, QProcessEnvironment

COMMAND_SETTING = "GEODAMAGE_COMMAND"
# Of the geodamage that made the zip: its command's path, and the choices of its options.
MAKER = json.loads(Path(__file__).with_name("maker.json").read_text("utf-8"))
# These point at QGIS's Python, libraries and data, none of which fit the command's.
QGIS_SETTINGS = (
    r"PYTHON.*|__PYVENV_LAUNCHER__|(DY)?LD_.*|PROJ_(LIB|DATA)|GDAL_(DATA|DRIVER_PATH)|FORCE_COLOR"
)
OUR_SETTINGS = {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1", "COLUMNS": "120"}
PRIVATE_ARGUMENTS = "GEODAMAGE_ARGUMENTS"
PROGRESS = re.compile(r"(\w+) (\d+)/(\d+)")
ERROR = "Error: "


def find_command() -> str:
    """Return the user's choice, else the command that made this plugin, else one on the PATH."""
    chosen = ProcessingConfig.getSetting(COMMAND_SETTING)
    for candidate in [chosen] if chosen else [MAKER["command"], "geodamage"]:
        found = shutil.which(candidate)
        if found:
            return found
    raise QgsProcessingException(
        "The geodamage command is not found. Install it as its README says, in a Python "
        "environment apart from QGIS's. Then run `geodamage plugin` there and install that zip, or "
        "name the command in Settings, Options, Processing, Providers, geodamage."
    )


def split_words(text: str) -> list[str]:
    """Split typed options as Windows does: only double quotes group, and backslashes stay."""
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|\S)+', text)]


def run_command(
    program: str,
    command: str,
    arguments: list[str],
    credentials: dict[str, str],
    feedback: QgsProcessingFeedback,
) -> None:
    """Run it to its end, with its lines in the log. A failure raises the command's own error.

    The arguments can hold a URL's token. So they travel in the environment, as the credentials do,
    and show neither in the log nor in the system's list of processes.
    """
    feedback.pushCommandInfo(f"geodamage {command}")
    settings = {**credentials, **OUR_SETTINGS, PRIVATE_ARGUMENTS: json.dumps(arguments)}
    process = QProcess()
    process.setProcessEnvironment(_environment(settings))
    process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
    process.start(program, [command])
    if not process.waitForStarted(-1):
        raise QgsProcessingException(f"{program} does not start: {process.errorString()}")

    failures = []
    running = True
    while running:
        if feedback.isCanceled():
            process.kill()  # its outputs stay whole, and its workers end with it
            process.waitForFinished()
            raise QgsProcessingException("Cancelled. Run it again to go on.")
        process.waitForReadyRead(200)
        running = process.state() != QProcess.ProcessState.NotRunning
        while process.canReadLine():
            line = bytes(process.readLine()).decode("utf-8", "replace").rstrip()
            if line.startswith(ERROR):
                failures.append(line[len(ERROR) :])
            else:
                _show(line, feedback)
    if process.exitStatus() != QProcess.ExitStatus.NormalExit or process.exitCode():
        unexplained = f"geodamage {command} failed. The log has what it said."
        raise QgsProcessingException(" ".join(failures) or unexplained)


def _environment(settings: dict[str, str]) -> QProcessEnvironment:
    environment = QProcessEnvironment.systemEnvironment()
    names = environment.keys()
    for name in names:
        if re.fullmatch(QGIS_SETTINGS, name, re.IGNORECASE):
            environment.remove(name)
    for name, value in settings.items():
        environment.insert(name, value)
    return environment


def _show(line: str, feedback: QgsProcessingFeedback) -> None:
    progress = PROGRESS.fullmatch(line)
    if progress:
        feedback.setProgress(100 * int(progress[2]) / int(progress[3]))
    else:
        # The log is HTML, which would close up the columns of a table.
        feedback.pushConsoleInfo(re.sub(" (?= )", "\N{NO-BREAK SPACE}", line))
