"""From sources to shards, and from shards to each step's batch."""
