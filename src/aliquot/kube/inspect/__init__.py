"""The commands that only read a cluster."""
