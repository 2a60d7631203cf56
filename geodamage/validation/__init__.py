"""Checking a map: accuracy, the random sample and its estimator, and refitting from labels."""
