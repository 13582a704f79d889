"""Names, defaults, warnings and fitted attributes, one module for each family."""
