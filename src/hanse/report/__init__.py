"""What a run leaves behind: its result and its report."""
