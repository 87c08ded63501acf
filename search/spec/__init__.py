"""Search specs: loading, validation, and enumeration of configurations."""
