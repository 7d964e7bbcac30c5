"""`make bench` runs every module here that has a `run`; `ONLY=scan` or `ONLY=scan.cluster` runs a part."""
