"""The network's pass over the imagery: windows, Dask, the cover raster and the best view."""
