"""Re-ranking candidates by one user's intent and feedback. Start at `profile.py`.

It is all NumPy: a round takes a small share of the time that importing torch would.
"""
