"""The analyst's labels: their log, the rule that resolves it, and refitting."""
