"""The checks of Ascend chips, and the part of a recording that is about them."""
