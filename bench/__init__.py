"""`make bench` runs every module here that has a `run`; `make bench ONLY=scan` runs one."""
