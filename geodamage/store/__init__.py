"""The output folder: encoded chunks, the GeoPackage and the analyst's labels."""
