"""The output folder: the GeoPackage and its styles, the pages and the exports."""
