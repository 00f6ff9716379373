"""Admits pods, and prepares them for a grant."""
