"""Reading users' files: tables, questions and labelled rows."""
