"""The data and the command that make the default model's adapter. Not part of the installed package."""
