"""Many small graphs, one to a record. `node` builds on the layers and drawings here."""
