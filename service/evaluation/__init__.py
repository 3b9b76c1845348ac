"""Measuring answers against labels, or against another server's recorded answers."""
