"""A site's data: from its file to rows that a model can take."""
