"""Images: their sources, their stored form, their views and their encoders."""
