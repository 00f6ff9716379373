"""What a task read as it ran, and whether any of that has changed since. See docs/resume.md."""
