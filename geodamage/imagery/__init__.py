"""Scenes as levelled 8-bit pixels on a metric grid, with what is valid in them."""
