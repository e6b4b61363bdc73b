"""The fleet of real services, behind the virtual and realtime clocks."""
