"""What devices and edges share: joining a controller, being configured, and running step lists."""
