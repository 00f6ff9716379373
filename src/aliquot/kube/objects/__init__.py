"""What Kubernetes objects mean to Aliquot, and what it records on them."""
