"""What check.py, snapshots.py and parity.py run."""
