"""Packed against alone. See --help."""

from asktree.checks.packed import main

if __name__ == "__main__":
    raise SystemExit(main())
