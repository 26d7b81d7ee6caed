"""The reader: it turns a file into frames of cells, and knows nothing of what they mean."""
