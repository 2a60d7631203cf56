"""The method: blocks, tiles, classifying on Dask, the vote and accuracy."""
