"""How many devices automatic right-sizing frees in a generated week. docs/right-sizing.md has the method."""
