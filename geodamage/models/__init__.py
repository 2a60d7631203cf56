"""The model interface, model folders, the networks and their bundled weights."""
