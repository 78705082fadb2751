"""Evidence of what an encoder learned, always beside the untrained encoder and raw features."""
