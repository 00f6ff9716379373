"""Finds out how a node runs containers, and whether a GPU pod would get its GPUs there."""
