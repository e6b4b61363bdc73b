"""From a plan to steps, and what each step costs. Nothing here loads torch or reads a clock."""
