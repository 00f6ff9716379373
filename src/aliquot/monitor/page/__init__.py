"""The exporter's live page."""
