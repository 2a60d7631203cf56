"""Roads, districts, footprints and references, read into one clean form."""
