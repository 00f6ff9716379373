"""The owner's side of changing a running job's size: by `aliquot resize`, and by its steward for an elastic job."""
