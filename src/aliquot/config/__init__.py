"""The configuration of a cluster, and of a research project."""
