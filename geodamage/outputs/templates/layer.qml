{% from "symbols.qml" import class_fill, dot, fill, hatch, line, rgba %}
{% if subject %}
{% set final = "CASE WHEN \"verified\" IN ('" ~ subject.choices|join("', '") ~ "') THEN \"verified\" ELSE \"" ~ ("model_state" if layer == "buildings" else subject.answer) ~ "\" END" %}
{% endif %}
{# A site that was drawn a moment ago has no values yet. #}
{% macro is_site(kind) %}{{ "coalesce(" ~ final ~ ", 'confirmed') = '" ~ kind ~ "'" ~ (" AND \"status\" IS NOT 'cleared'" if kind != "false") }}{% endmacro %}
{# Each rule is a label, a filter and the layers of its symbol. #}
{% set rules = [] %}
{% macro rule(label, filter, symbol) %}{{ rules.append((label, filter, symbol)) or "" }}{% endmacro %}
{% if style == "blocks" %}
  {# As `damage.totals.shade`, but here so that an edit shows at once. #}
  {% set ruined = "coalesce(\"" ~ ruins|join("\", 0) + coalesce(\"") ~ "\", 0) > 0" %}
  {% set holds = "(" ~ ruined ~ " OR coalesce(\"damage_rate\", 0) >= " ~ much_damage ~ " AND \"verified\" IS NOT 'slight')" %}
  {% set slight = final ~ " = 'slight' AND " %}
  {% set empty = final ~ " = 'no_buildings' AND " %}
  {% set split = {
    "holds_collapse": "(" ~ slight ~ holds ~ ") OR (" ~ empty ~ ruined ~ ")",
    "no_collapse_seen": slight ~ "NOT " ~ holds,
    "no_buildings": empty ~ "NOT (" ~ ruined ~ ")",
  } %}
  {% for name, swatch in palette.SHADES.items() %}
  {{ rule(swatch.label, split.get(name, final ~ " = '" ~ name ~ "'"), class_fill(name, swatch)) }}
  {% endfor %}
{% elif style == "blocks by damage rate" %}
  {% for end, swatch in palette.RATES %}
  {% set start = loop.previtem[0] if not loop.first else 0 %}
  {{ rule(swatch.label, final ~ " IN ('slight', 'moderate', 'severe') AND \"verified\" IS NULL AND \"damage_rate\" >= " ~ start ~ " AND \"damage_rate\" < " ~ end, fill(swatch.colour, swatch.opacity)) }}
  {% endfor %}
  {% for name, swatch in palette.CLASSES.items() %}
  {% set graded = name in ("slight", "moderate", "severe") %}
  {{ rule(("Verified " ~ name) if graded else swatch.label, final ~ " = '" ~ name ~ "'" ~ (" AND \"verified\" IS NOT NULL" if graded else ""), class_fill(name, swatch)) }}
  {% endfor %}
{% elif layer == "collapses" %}
  {% for kind, mark in palette.SITES.items() %}
  {% set casing = line("#000000", 1.1) if kind == "confirmed" else line("#ffffff", 0.7) %}
  {{ rule(mark.label, is_site(kind), casing + line(palette.COLLAPSE.colour, 0.45, "dash" if mark.dashed else "solid")) }}
  {% endfor %}
  {{ rule(palette.CLEARED_SITE.label, "\"status\" = 'cleared' AND \"verified\" IS NOT 'false'", fill(palette.CLEARED_SITE.fill, 0.35, edge=palette.CLEARED_SITE.edge)) }}
  {{ rule("Marked false", is_site("false"), line("#707070", 0.25, "dot")) }}
{% elif layer == "vanished_sites" %}
  {% for name, swatch in palette.SITE_CHANGES.items() if name != "new" %}
  {{ rule(swatch.label, "\"change\" = '" ~ name ~ "'", line("#ffffff", 0.7) + line(swatch.colour, 0.45, "dot")) }}
  {% endfor %}
  {{ rule("Merged, withdrawn or off the map", "ELSE", line("#707070", 0.25, "dot")) }}
{% elif layer == "reports" %}
  {{ rule(palette.REPORT.label, "TRUE", dot(palette.REPORT)) }}
{% elif layer == "unseen" %}
  {{ rule(palette.UNSEEN.label, "TRUE", hatch()) }}
{% elif layer == "routes" %}
  {{ rule(palette.ROUTE.label, "TRUE", line("#ffffff", 1.1) + line(palette.ROUTE.colour, 0.7)) }}
{% elif layer == "roads" %}
  {% if "clear_order" in ours %}
  {{ rule(palette.TO_CLEAR.label, "\"clear_order\" IS NOT NULL", line("#000000", 2.3) + line(palette.TO_CLEAR.colour, 2)) }}
  {% endif %}
  {% for meaning, filter in road_grades.items() %}
  {% set colour = palette.CLASSES[{"destroyed": "severe", "damaged": "moderate"}.get(meaning, "slight")].colour %}
  {{ rule("Road " ~ meaning|replace("_", " "), filter, line("#000000", 2.8) + line(colour, 2.4)) }}
  {% endfor %}
  {% for name, swatch in palette.ROADS.items() %}
  {% set width = 0.9 if name == "rubble" else 0.45 %}
  {% set dashes = "dash" if name == "not_assessed" else "solid" %}
  {{ rule(swatch.label, "coalesce(" ~ final ~ ", 'not_assessed') = '" ~ name ~ "'", line(palette.ROAD_CASINGS[name], width * 1.6) + line(swatch.colour, width, dashes)) }}
  {% endfor %}
{% elif style == "buildings" %}
  {% for state, swatch in palette.BUILDINGS.items() %}
  {{ rule(swatch.label, "coalesce(" ~ final ~ ", 'not_assessed') = '" ~ state ~ "'", fill(swatch.colour, swatch.opacity)) }}
  {% endfor %}
{% elif style == "buildings by probability" %}
  {% for step in range(5) %}
  {{ rule("%d-%d%% likely to have collapsed"|format(step * 20, step * 20 + 20), "min(floor(\"p_collapsed\" * 5), 4) = " ~ step ~ " AND \"p_collapsed\" IS NOT NULL", fill(palette.BUILDINGS.collapsed.colour, step * 0.22)) }}
  {% endfor %}
  {{ rule(palette.BUILDINGS.not_assessed.label, "ELSE", hatch()) }}
{% elif layer == "reference" %}
  {{ rule(palette.DISAGREES.label, "NOT \"agrees\"", line(palette.DISAGREES.colour, 0.9, "dot", 1)) }}
{% elif layer == "facilities" %}
  {{ rule("Facility at a site", "\"state\" = 'at_site'", dot(palette.SITES.confirmed)) }}
  {{ rule("Other facility", "ELSE", dot(palette.Mark("#ffffff", "#000000", ""))) }}
{% elif layer in ("admin", "totals") %}
  {{ rule("District", "TRUE", line("#ffffff", 1.1) + line(palette.BORDER.colour, 0.7, "dash dot")) }}
{% elif layer == "sectors" %}
  {{ rule(palette.SECTOR.label, "TRUE", line("#ffffff", 1.4) + line(palette.SECTOR.colour, 0.8)) }}
{% elif layer == "labels" %}
  {{ rule("Labelled by you", "\"status\" = 'in use'", line("#000000", 0.9, inside=1)) }}
{% elif layer == "tiles" %}
  {{ rule("Kept", "\"kept\"", line("#ffffff", 0.15)) }}
  {{ rule("Not kept", "ELSE", line("#ffffff", 0.15, "dot")) }}
{% endif %}
{% if subject %}
  {{ rule(palette.REVIEW.label, "\"review\" AND \"verified\" IS \"verified_before\"", line(palette.REVIEW.colour, 0.8, inside=1)) }}
{% endif %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22.0" styleCategories="AllStyleCategories" readOnly="{{ (not subject)|int }}" labelsEnabled="{{ (layer == 'collapses')|int }}"
      hasScaleBasedVisibilityFlag="{{ (layer == 'tiles')|int }}" minScale="1500" maxScale="0">
  {% if rules %}
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      {% for label, filter, _ in rules %}
      <rule key="rule{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ label }}" filter="{{ filter }}"/>
      {% endfor %}
    </rules>
    <symbols>
      {% for _, _, symbol in rules %}
      <symbol name="{{ loop.index0 }}" type="{{ 'line' if layer in ('roads', 'routes') else 'marker' if layer in ('reports', 'facilities') else 'fill' }}" alpha="1">{{ symbol }}</symbol>
      {% endfor %}
    </symbols>
  </renderer-v2>
  {% endif %}
  {% if layer == "collapses" %}
  {# QGIS draws labels over all layers, so this marker shows whatever their order and the zoom. #}
  <labeling type="rule-based">
    <rules key="dots">
      {% for kind, mark in palette.SITES.items() %}
      <rule key="dot{{ loop.index }}" filter="{{ is_site(kind) }}">
        <settings>
          <text-style fieldName="'.'" isExpression="1" fontSize="2" textOpacity="0">
            <background shapeDraw="1" shapeType="3" shapeSizeType="1" shapeSizeX="{{ 2.2 * mark.size }}" shapeSizeY="{{ 2.2 * mark.size }}" shapeSizeUnit="MM"
                        shapeFillColor="{{ rgba(mark.fill) }}" shapeBorderColor="{{ rgba(mark.edge) }}"
                        shapeBorderWidth="0.4" shapeBorderWidthUnit="MM" shapeOpacity="1"/>
          </text-style>
          <placement placement="1" centroidInside="1" centroidWhole="1" quadOffset="4" priority="10"/>
          <rendering drawLabels="1" displayAll="1" obstacle="0" zIndex="{{ loop.revindex }}"/>
        </settings>
      </rule>
      {% endfor %}
      {# Ids show from near by: white on black if no clear road reaches the site. #}
      {% for filter, ink, halo in [("\"reached\" IS NULL OR \"reached\"", "#000000", "#ffffff"), ("NOT \"reached\"", "#ffffff", "#000000")] %}
      <rule key="id{{ loop.index }}" filter="&quot;rank&quot; IS NOT NULL AND ({{ filter }})" scalemaxdenom="10000">
        <settings>
          <text-style fieldName="coalesce(worksite_id, site_id)" isExpression="1" fontSize="8" fontWeight="75" textColor="{{ rgba(ink) }}">
            <text-buffer bufferDraw="1" bufferSize="0.8" bufferColor="{{ rgba(halo) }}"/>
          </text-style>
          <placement placement="0" centroidInside="1" centroidWhole="1" dist="1.8" distUnits="MM" priority="5"/>
          <rendering drawLabels="1" obstacle="0"/>
        </settings>
      </rule>
      {% endfor %}
    </rules>
  </labeling>
  {% endif %}
  <aliases>
    {% for field, alias in aliases.items() %}
    <alias field="{{ field }}" name="{{ alias }}" index="{{ loop.index }}"/>
    {% endfor %}
  </aliases>
  {% if subject %}
  <fieldConfiguration>
    <field name="verified">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option type="List" name="map">
              {# This value is QGIS's own name for NULL. #}
              <Option type="Map"><Option type="QString" name="Not verified" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
              {% for name in (palette.CLASSES if layer == "blocks" else subject.choices) %}
              <Option type="Map"><Option type="QString" name="{{ palette.CLASSES[name].label if layer == 'blocks' else name|replace('_', ' ')|capitalize }}" value="{{ name }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
    {% if layer == "collapses" %}
    <field name="status">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option type="List" name="map">
              <Option type="Map"><Option type="QString" name="Open" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
              {% for name in statuses %}
              <Option type="Map"><Option type="QString" name="{{ name|capitalize }}" value="{{ name }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
    {% endif %}
    {% for field in ["fid"] + hidden %}
    <field name="{{ field }}"><editWidget type="Hidden"><config/></editWidget></field>
    {% endfor %}
  </fieldConfiguration>
  {# QGIS signs and dates each edit as it is made. #}
  <defaults>
    <default field="edited_by" expression="@user_account_name" applyOnUpdate="1"/>
    <default field="edited_at" expression="to_string(epoch(now()))" applyOnUpdate="1"/>
  </defaults>
  <editable>
    {% for field in ours %}
    <field name="{{ field }}" editable="{{ (field in ('verified', 'review') or (layer, field) == ('collapses', 'status'))|int }}"/>
    {% endfor %}
  </editable>
  <previewExpression>"{{ 'site_id' if layer == 'collapses' else 'block_id' if layer == 'blocks' else 'verified' }}"</previewExpression>
  {% endif %}
</qgis>
