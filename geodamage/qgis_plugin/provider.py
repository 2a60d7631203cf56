"""What QGIS loads: the provider, its algorithms and its one setting."""

from __future__ import annotations

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithms import ALGORITHMS
from .command import COMMAND_SETTING


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "geodamage"

    def name(self) -> str:
        return "geodamage"

    def load(self) -> bool:
        label = "The geodamage command, if it is not found"
        setting = Setting(self.name(), COMMAND_SETTING, label, "", valuetype=Setting.FILE)
        ProcessingConfig.addSetting(setting)
        setting.read()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(COMMAND_SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())


class Plugin:
    def initProcessing(self) -> None:
        """Called alone by qgis_process, which has no window."""
        self.provider = Provider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
