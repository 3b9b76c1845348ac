"""Cached and concurrent against uncached. See --help."""

from asktree.checks.snapshots import main

if __name__ == "__main__":
    raise SystemExit(main())
