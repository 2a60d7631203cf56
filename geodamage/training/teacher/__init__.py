"""A larger network that completes the labels, for training only."""
