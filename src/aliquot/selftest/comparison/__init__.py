"""Reads recordings, and compares one with another or with the simulator."""
