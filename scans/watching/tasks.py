"""Chores that start watches and keep their history within bounds."""
