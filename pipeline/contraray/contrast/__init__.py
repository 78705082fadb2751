"""A method is a pairing, a source of negatives, a selection rule and an objective.

`contrastive.py` joins the four, and `kernel.py` does the arithmetic in linear memory.
"""
