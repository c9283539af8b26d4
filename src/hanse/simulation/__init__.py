"""A whole federation in one process, on the same protocol code as real sites."""
