"""Text, progress lines and plot styles that people read."""
