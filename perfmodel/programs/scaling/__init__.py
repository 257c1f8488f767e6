"""A model of a program in its params: its runs, their laws, and the Plan and formula that those give."""
