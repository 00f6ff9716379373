"""How deeply a document may be nested, in any format."""

MAX_DEPTH = 64
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep. Check that this is the file you meant."
