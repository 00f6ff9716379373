"""Keeps room for the pods that `aliquot defrag` moves."""
