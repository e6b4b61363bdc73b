"""`splitbed doctor`: how faithfully this host emulates, measured through real services."""
