"""Training by gradients: the rounds, their schedules, and a site's side of them."""
