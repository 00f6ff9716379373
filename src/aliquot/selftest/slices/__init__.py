"""The checks of slices that a limiter holds. They are the same for every vendor, which supplies a Harness."""
