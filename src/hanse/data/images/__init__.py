"""Images: finding them, decoding them once, and making batches of them. docs/images.md describes each step."""
