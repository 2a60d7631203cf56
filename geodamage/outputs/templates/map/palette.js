// A swatch is [colour, label, opacity], and a site's mark [fill, edge, label, dashed, size].
const SHADES = {{ palette.SHADES|tojson }}, RATES = {{ palette.RATES|tojson }};
const CHANGES = {{ palette.CHANGES|tojson }}, UNCHANGED = {{ palette.UNCHANGED|tojson }};
const SITES = {{ palette.SITES|tojson }}, SITE_CHANGES = {{ palette.SITE_CHANGES|tojson }};
const BUILDINGS = {{ palette.BUILDINGS|tojson }}, ROADS = {{ palette.ROADS|tojson }};
const ROAD_CASINGS = {{ palette.ROAD_CASINGS|tojson }}, UNMAPPED = {{ palette.UNMAPPED|tojson }};
const CLEARED = {{ palette.CLEARED_SITE|tojson }}, REPORT = {{ palette.REPORT|tojson }};
{% for name in ("COLLAPSE", "REVIEW", "ROUTE", "SECTOR", "BORDER", "DISAGREES", "CHOSEN") %}
const {{ name }} = {{ palette[name].colour|tojson }};
{% endfor %}
