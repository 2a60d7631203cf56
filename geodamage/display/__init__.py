"""What people look at: QGIS styles, the web map, the briefing and exports."""
