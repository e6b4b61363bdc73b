"""The backend of real gRPC services, for the virtual and realtime clocks."""
