"""The true speeds, links and faults of a run, drawn from its seed. Planners never see them."""
