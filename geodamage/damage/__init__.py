"""What follows from a cover raster: sites, buildings, tiles and their vote, roads and change."""
