"""How a process runs on its host: event loop, forking, signals, memory, files and streams."""
