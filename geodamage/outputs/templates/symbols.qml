{# QGIS symbol layers. Sizes are in millimetres, so they hold at every zoom. #}
{% macro rgba(colour, opacity=1) -%}
{{ colour[1:3]|int(base=16) }},{{ colour[3:5]|int(base=16) }},{{ colour[5:7]|int(base=16) }},{{ (opacity * 255)|int }}
{%- endmacro %}

{% macro symbol_layer(kind, options) %}
<layer class="{{ kind }}" enabled="1" pass="0">
  <Option type="Map">
    {% for name, value in options.items() %}
    <Option type="QString" name="{{ name }}" value="{{ value }}"/>
    {% endfor %}
  </Option>
</layer>
{% endmacro %}

{% macro fill(colour, opacity, style="solid", edge="#303030", width=0.15, edge_style="solid") %}
{{ symbol_layer("SimpleFill", {"color": rgba(colour, opacity), "style": style, "outline_color": rgba(edge), "outline_width": width, "outline_style": edge_style, "joinstyle": "round"}) }}
{% endmacro %}

{% macro line(colour, width, style="solid", inside=0) %}
{{ symbol_layer("SimpleLine", {"line_color": rgba(colour), "line_width": width, "line_style": style, "draw_inside_polygon": inside, "joinstyle": "round"}) }}
{% endmacro %}

{% macro dot(mark) %}
{{ symbol_layer("SimpleMarker", {"name": "diamond", "color": rgba(mark.fill), "outline_color": rgba(mark.edge), "outline_width": 0.3, "size": 3}) }}
{% endmacro %}

{% macro hatch() %}
{{ fill("#ffffff", 0.45, edge_style="no") }}{{ fill(palette.UNSEEN.colour, 1, "diagonal_x") }}
{% endmacro %}

{% macro class_fill(name, swatch) %}
{% if name == "not_assessed" %}
{{ hatch() }}
{% else %}
{{ fill(swatch.colour, swatch.opacity) }}
{% endif %}
{% endmacro %}
