"""R's formula language: text to terms, and expressions evaluated over runs of rows. Nothing reaches eval."""
