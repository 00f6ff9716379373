"""Starts a workflow from a Python session: a script, a prompt or a notebook. Its driver is a process of its own."""
