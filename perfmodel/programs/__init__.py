"""The user's own programs: traces lifted into Plans, and laws of their time against size."""
