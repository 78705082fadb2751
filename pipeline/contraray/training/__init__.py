"""The training loop and its state. Nothing here needs Ray or MLflow."""
