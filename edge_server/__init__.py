"""The edge service: it trains the bodies (session.py) and averages models (aggregation.py)."""
