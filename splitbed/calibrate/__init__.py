"""`splitbed calibrate`: measuring this machine, to write a hardware file."""
