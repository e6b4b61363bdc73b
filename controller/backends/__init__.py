"""What executes a round's steps: arithmetic, or the real devices and edges."""
