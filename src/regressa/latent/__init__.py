"""Models with unobserved classes or states, and the EM driver that fits them."""
