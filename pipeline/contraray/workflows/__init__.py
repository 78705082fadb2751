"""Each command as a short function that joins the other packages."""
