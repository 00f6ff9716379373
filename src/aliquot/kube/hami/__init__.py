"""Reads what HAMi recorded on pods and nodes. No I/O."""
