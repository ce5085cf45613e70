"""Text, HTML and pictures, made from plain values. Users' text stays text in all of them."""
