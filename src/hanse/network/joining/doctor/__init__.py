"""`hanse doctor`: what stands between a site and a study. It writes nothing, and runs none of the study's code."""
