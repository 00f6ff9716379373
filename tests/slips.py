"""The mistakes that people make in a file's keys."""


def slip(rng, key):
    """Return the key in another letter case, or with a letter doubled or missing."""
    at = rng.randrange(1, len(key))
    return rng.choice([key[0].upper() + key[1:], key.upper(), key[:at] + key[at - 1 :], key[:at] + key[at + 1 :]])


def keyed_mappings(value, skip=()):
    """Return every key in a document, each after the mapping that has it."""
    if isinstance(value, list):
        return [pair for item in value for pair in keyed_mappings(item, skip)]
    if not isinstance(value, dict):
        return []
    return [(value, key) for key in value if key not in skip] + keyed_mappings(list(value.values()), skip)
