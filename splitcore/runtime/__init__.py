"""How a process runs on its host: pauses and standard streams."""
