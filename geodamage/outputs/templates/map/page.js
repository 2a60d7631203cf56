// Folium makes the map further down the page, so this waits for it.
addEventListener("DOMContentLoaded", () => {
  const map = {{ map_name }};
  const data = {{ data_mark }};
  const basemapUrl = {{ basemap|tojson }};

  // A swatch is [colour, label, opacity], and a site's mark [fill, edge, label, dashed, size].
  const SHADES = {{ palette.SHADES|tojson }}, RATES = {{ palette.RATES|tojson }};
  const CHANGES = {{ palette.CHANGES|tojson }}, UNCHANGED = {{ palette.UNCHANGED|tojson }};
  const SITES = {{ palette.SITES|tojson }}, SITE_CHANGES = {{ palette.SITE_CHANGES|tojson }};
  const BUILDINGS = {{ palette.BUILDINGS|tojson }}, ROADS = {{ palette.ROADS|tojson }};
  const [COLLAPSE] = {{ palette.COLLAPSE|tojson }}, [REVIEW] = {{ palette.REVIEW|tojson }};
  const [ROUTE] = {{ palette.ROUTE|tojson }}, [SECTOR] = {{ palette.SECTOR|tojson }};
  const CLEARED = {{ palette.CLEARED_SITE|tojson }}, REPORT = {{ palette.REPORT|tojson }};
  const [DISAGREES] = {{ palette.DISAGREES|tojson }}, UNMAPPED = {{ palette.UNMAPPED|tojson }};

  // The scripts share this scope, and each may use those before it.
{% for job in ("words", "places", "frame", "pictures", "layers", "site_labels", "swipe", "reports", "facts", "selection", "routes", "lists", "coordinates", "search", "address") %}
{{ source("map/%s.js"|format(job))|safe }}
{% endfor %}
  document.body.dataset.ready = "true";
});
