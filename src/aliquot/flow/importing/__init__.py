"""How a user's file becomes a module: under what name, with which folders on the path, and how much of it."""
