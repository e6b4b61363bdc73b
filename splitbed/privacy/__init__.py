"""`splitbed privacy`: what an edge could learn from what a device sends it."""
