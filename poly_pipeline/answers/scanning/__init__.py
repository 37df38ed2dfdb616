"""Reading the rows of a stored table: the only code of an answer that opens its files or cuts them by time."""
