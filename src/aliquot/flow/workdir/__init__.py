"""The work folder, and what runs and tasks keep in it."""
