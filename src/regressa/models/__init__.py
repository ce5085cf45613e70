"""The public model functions and their fits: wiring, with the mathematics in the layers below."""
