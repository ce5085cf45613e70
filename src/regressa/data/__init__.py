"""Frames and files in, tables out. No other package knows a frame library or a file format."""
