"""Finding and downloading inputs: scenes from STAC catalogues, and layers from Overture Maps."""
