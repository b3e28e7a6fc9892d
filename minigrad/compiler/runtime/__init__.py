"""Running machine code: the table of steps, its threads, and what a call does around it."""
