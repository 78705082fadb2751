"""Users' files and tables, whatever kind of data they hold. Nothing here imports torch."""
