"""How much each site should count: scores on validation rows, and the evidence against a site."""
