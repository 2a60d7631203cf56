"""Run by QGIS's own Python: answer the first questions from their drop-down list, and save."""

import json
import sys

from qgis import core

application = core.QgsApplication([], False)
application.initQgis()
layer = core.QgsVectorLayer(f"{sys.argv[1]}/damage.gpkg|layername=questions", "questions")
fields, form = layer.fields(), layer.editFormConfig()
column = fields.indexOf("collapsed")
choices = {}
for choice in fields[column].editorWidgetSetup().config()["map"]:
    choices |= choice

layer.startEditing()
for feature, answer in zip(list(layer.getFeatures()), ["0", "2", "Cannot tell"], strict=False):
    assert layer.changeAttributeValue(feature.id(), column, choices[answer])
assert layer.commitChanges(), layer.commitErrors()

shown = [field.name() for field in fields if field.editorWidgetSetup().type() != "Hidden"]
found = {
    "drawn": [rule.label() for rule in layer.renderer().rootRule().children() if rule.active()],
    "editable": [name for name in shown if not form.readOnly(fields.indexOf(name))],
}
print(json.dumps(found))
