"""The recurrence with its loops advanced in closed form: `ticks` are its numbers, `program` prepares the
commands, and `machine` runs them."""
