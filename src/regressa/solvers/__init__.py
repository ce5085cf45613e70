"""Optimisers over sweeps. A solver knows no names."""
