"""What a task is: its labels, its prompt and the rows it accepts."""
