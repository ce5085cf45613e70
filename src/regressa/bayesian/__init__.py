"""Priors, posterior densities, and the ways to a posterior: exact, Laplace, variational and MCMC."""
