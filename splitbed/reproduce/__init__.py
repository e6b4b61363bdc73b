"""`splitbed reproduce`: a paper's figures, the numbers behind them, and a test of its claims."""
