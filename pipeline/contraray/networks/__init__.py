"""The parts of encoders that several modalities share."""
