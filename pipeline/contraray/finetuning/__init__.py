"""Training a whole encoder on labels, and predicting labels with it."""
