"""Tells monitoring which pod holds which device."""
