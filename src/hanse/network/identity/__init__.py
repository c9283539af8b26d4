"""Who is who: the federation's authority, invitations, and each site's key."""
