"""The mathematics of fitting: exact fits, local training and server optimisers."""
