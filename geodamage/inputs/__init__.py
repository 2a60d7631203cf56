"""Users' imagery, vector layers and references, read into one clean form."""
