"""Output files: never over an existing one, and never left half written."""

from pathlib import Path

from asktree.cli.running import CommandError


def check_new(path: Path, advice: str = "Delete it, or pick another name") -> None:
    """Fails before the work is done, rather than after."""
    if path.exists() or path.is_symlink():
        raise CommandError(f"{path} exists. {advice}.")
    if not path.parent.is_dir():
        raise CommandError(f"cannot write {path}: there is no folder {path.parent}.")


def write_new(path: Path, content: bytes) -> None:
    file = path.open("xb")
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
