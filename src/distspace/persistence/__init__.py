"""Model files: `save`, `load`, and the format."""
