"""The cover map of an image: inference on Dask, and its store."""
