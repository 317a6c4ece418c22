"""The page, with its maps and charts."""
