{% from "symbols.qml" import class_fill, fill, line, rgba %}
{% set final = "CASE WHEN \"verified\" IN ('" ~ palette.CLASSES|join("', '") ~ "') THEN \"verified\" ELSE \"damage\" END" %}
{# Each rule is a label, a filter and the layers of its symbol. #}
{% set rules = [] %}
{% macro rule(label, filter, symbol) %}{{ rules.append((label, filter, symbol)) or "" }}{% endmacro %}
{% if style == "blocks" %}
  {% for name, swatch in palette.CLASSES.items() %}
  {{ rule(swatch.label, final ~ " = '" ~ name ~ "'", class_fill(name)) }}
  {% endfor %}
{% elif style == "blocks by damage rate" %}
  {% for end, swatch in palette.RATES %}
  {% set start = loop.previtem[0] if not loop.first else 0 %}
  {{ rule(swatch.label, final ~ " IN ('slight', 'moderate', 'severe') AND \"verified\" IS NULL AND \"damage_rate\" >= " ~ start ~ " AND \"damage_rate\" < " ~ end, fill(swatch.colour, swatch.opacity)) }}
  {% endfor %}
  {% for name, swatch in palette.CLASSES.items() %}
  {% set graded = name in ("slight", "moderate", "severe") %}
  {{ rule(("Verified " ~ name) if graded else swatch.label, final ~ " = '" ~ name ~ "'" ~ (" AND \"verified\" IS NOT NULL" if graded else ""), class_fill(name)) }}
  {% endfor %}
{% elif layer == "collapses" %}
  {{ rule(palette.COLLAPSE.label, "TRUE", line("#ffffff", 0.7) + line(palette.COLLAPSE.colour, 0.45)) }}
{% elif layer == "roads" %}
  {% for meaning, filter in road_grades.items() %}
  {% set colour = palette.CLASSES[{"destroyed": "severe", "damaged": "moderate"}.get(meaning, "slight")].colour %}
  {{ rule("Road " ~ meaning|replace("_", " "), filter, line("#000000", 1.3) + line(colour, 0.8)) }}
  {% endfor %}
  {{ rule("Road", "ELSE", line("#ffffff", 0.3)) }}
{% elif layer == "buildings" %}
  {{ rule("Collapsed", "\"state\" = 'collapsed'", fill(palette.COLLAPSE.colour, 0.5)) }}
  {{ rule("Standing", "\"state\" = 'standing'", line("#303030", 0.15)) }}
  {{ rule("Not assessed", "\"state\" = 'not_assessed'", class_fill("not_assessed")) }}
{% elif layer == "reference" %}
  {{ rule(palette.DISAGREES.label, "NOT \"agrees\"", line(palette.DISAGREES.colour, 0.9, "dot", 1)) }}
{% elif layer == "admin" %}
  {{ rule("District", "TRUE", line("#ffffff", 1.1) + line("#000000", 0.5, "dash dot")) }}
{% elif layer == "labels" %}
  {{ rule("Labelled by you", "\"verified\" IS NOT NULL", line("#000000", 0.9, inside=1)) }}
{% else %}
  {{ rule("Kept", "\"kept\"", line("#ffffff", 0.15)) }}
  {{ rule("Not kept", "ELSE", line("#ffffff", 0.15, "dot")) }}
{% endif %}
{% if layer == "blocks" %}
  {{ rule(palette.REVIEW.label, "\"review\" AND \"verified\" IS \"verified_before\"", line(palette.REVIEW.colour, 0.8, inside=1)) }}
{% endif %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories" labelsEnabled="{{ (layer == 'collapses')|int }}"
      hasScaleBasedVisibilityFlag="{{ (layer == 'tiles')|int }}" minScale="1500" maxScale="0">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      {% for label, filter, _ in rules %}
      <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ label }}" filter="{{ filter }}"/>
      {% endfor %}
    </rules>
    <symbols>
      {% for _, _, symbol in rules %}
      <symbol name="{{ loop.index0 }}" type="{{ 'line' if layer == 'roads' else 'fill' }}" alpha="1">{{ symbol }}</symbol>
      {% endfor %}
    </symbols>
  </renderer-v2>
  {% if layer == "collapses" %}
  {# QGIS draws labels over all layers, so this marker shows whatever their order and the zoom. #}
  <labeling type="simple">
    <settings>
      <text-style fieldName="'.'" isExpression="1" fontSize="2" textOpacity="0">
        <background shapeDraw="1" shapeType="3" shapeSizeType="1" shapeSizeX="1.8" shapeSizeY="1.8" shapeSizeUnit="MM"
                    shapeFillColor="{{ rgba(palette.COLLAPSE.colour) }}" shapeBorderColor="255,255,255,255"
                    shapeBorderWidth="0.3" shapeBorderWidthUnit="MM" shapeOpacity="1"/>
      </text-style>
      <placement placement="1" centroidInside="1" centroidWhole="1" quadOffset="4" priority="10"/>
      <rendering drawLabels="1" displayAll="1" obstacle="0"/>
    </settings>
  </labeling>
  {% endif %}
  <aliases>
    {% for field, alias in aliases.items() %}
    <alias field="{{ field }}" name="{{ alias }}" index="{{ loop.index }}"/>
    {% endfor %}
  </aliases>
  {% if layer == "blocks" %}
  <fieldConfiguration>
    <field name="verified">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option type="List" name="map">
              {# This value is QGIS's own name for NULL. #}
              <Option type="Map"><Option type="QString" name="Not verified" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
              {% for name, swatch in palette.CLASSES.items() %}
              <Option type="Map"><Option type="QString" name="{{ swatch.label }}" value="{{ name }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
    {% for field in ("fid", "verified_before") %}
    <field name="{{ field }}"><editWidget type="Hidden"><config/></editWidget></field>
    {% endfor %}
  </fieldConfiguration>
  <editable>
    {% for field in ours %}
    <field name="{{ field }}" editable="{{ (field in ('verified', 'review'))|int }}"/>
    {% endfor %}
  </editable>
  <previewExpression>"block_id"</previewExpression>
  {% endif %}
</qgis>
