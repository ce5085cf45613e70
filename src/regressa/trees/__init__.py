"""Regression trees and forests, on arrays."""
