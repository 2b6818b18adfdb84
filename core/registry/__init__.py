"""Finding plugins, and choosing one converter per op."""
