"""The recurrence with its loops advanced in closed form: `ticks` are its numbers, `program` prepares the
commands, `machine` runs them, and `extrapolate` skips iterations."""
