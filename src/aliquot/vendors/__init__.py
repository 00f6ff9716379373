"""What differs between makers of accelerators, apart from their drivers. No I/O."""
