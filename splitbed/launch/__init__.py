"""Starting a run on a local or standing testbed, and following it to its end."""
