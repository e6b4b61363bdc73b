"""What a planner is shown, and the validation of the plan that it returns."""
