"""The nodes of one large graph. The graph lies beside the shards, and a record is a node of it."""
