"""A server against a recording or another server. See --help."""

from pathlib import Path

from asktree.checks.parity import main

if __name__ == "__main__":
    raise SystemExit(main(golden=Path(__file__).parent / "golden" / "jev.json"))
