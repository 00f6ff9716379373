"""Reads what a pod's spec asks for. No I/O."""
