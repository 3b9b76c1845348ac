"""Learning from labels: rows → what the model makes of them → a rule for each question → a profile."""
