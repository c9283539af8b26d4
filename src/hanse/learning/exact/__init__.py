"""Linear models fitted by Newton's method on pooled sums, so they equal the fit to pooled rows. No torch."""
