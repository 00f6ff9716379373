"""The fewest moves that free a node, or make room for a job. No I/O."""
