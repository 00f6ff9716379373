"""The digests that make up a task's hash."""
