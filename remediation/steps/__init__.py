"""What remedies share. Every step reads the real state first, so it may be run again after any crash."""
