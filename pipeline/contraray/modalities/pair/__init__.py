"""Given pairs, and perhaps a hard negative for each. Either side is of another modality, whose own
reader, views and encoder it uses."""
