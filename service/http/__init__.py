"""The System One API over HTTP."""
