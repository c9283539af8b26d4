"""From a study to its parts, and what they disclose."""
