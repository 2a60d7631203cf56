"""Setting a trained model's few free numbers on ground that it never saw."""
