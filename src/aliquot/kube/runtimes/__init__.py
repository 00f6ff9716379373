"""Finds out how a node runs containers, and whether a pod would get its devices there."""
