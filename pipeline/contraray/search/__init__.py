"""Hyperparameter search: which trials to run, and which to stop. Nothing here needs Ray."""
