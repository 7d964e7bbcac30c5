"""What planning a reshard needs from the database."""
