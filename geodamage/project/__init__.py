"""The output folder: its inputs, scenes, results, labels and issues."""
