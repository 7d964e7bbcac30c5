"""The console's chores."""
