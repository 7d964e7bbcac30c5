"""`make soak`: a real fleet under traffic, remedies and faults, and then the promises checked. See docs/soak.md."""
