"""What a Python process runs at start-up when the probe is attached from outside."""


def attach() -> None:
    """Arms the probe's import hooks. It starts no thread and opens no file, and a second call changes nothing."""
