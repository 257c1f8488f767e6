"""Times jobs in shuffled rounds, in worker processes that it supervises."""
