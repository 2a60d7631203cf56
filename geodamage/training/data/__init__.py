"""Labelled ground and class folders, as samples for the training loop."""
