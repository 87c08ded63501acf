def create_long_non_ascii_directory(parent):
    """Create a TMPDIR that is too long for a socket's path, and is not ASCII."""
    directory = parent / "Müller lab".ljust(100, "x")
    directory.mkdir()
    return directory
