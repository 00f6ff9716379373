"""`aliquot plan`: admission and placement with no cluster."""
