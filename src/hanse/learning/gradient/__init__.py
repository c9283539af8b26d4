"""Any torch module, trained at each site and averaged."""
