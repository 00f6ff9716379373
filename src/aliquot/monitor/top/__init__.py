"""`aliquot top`: the live view in a terminal."""
