"""Many runs on paired seeds: making them side by side, keeping them, and comparing them."""
