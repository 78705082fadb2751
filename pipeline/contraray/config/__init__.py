"""Typed settings, recipes and overrides. Nothing here imports torch, Ray or MLflow."""
