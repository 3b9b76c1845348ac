"""Users' files: tables of any format, questions and labelled rows."""
