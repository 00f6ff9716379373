"""`aliquot defrag`: plans moves on a running cluster, and makes them."""
