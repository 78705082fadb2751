"""Rows of numbers, such as embeddings or a table's features, and sequences of such rows."""
