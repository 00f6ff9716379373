"""What any part may need, and what knows nothing of devices: errors, files and text."""
