"""Reading the rows of a stored table for a window. It is the only code of an answer that cuts a table by time."""
