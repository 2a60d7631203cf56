// Folium makes the map further down the page, so this waits for it.
addEventListener("DOMContentLoaded", () => {
  const map = {{ map_name }};
  const data = {{ data_mark }};

{% include "map/palette.js" %}

  // The scripts share this scope, and each may use those before it.
{% for job in scripts %}
{{ source("map/%s.js"|format(job))|safe }}
{% endfor %}
  document.body.dataset.ready = "true";
});
