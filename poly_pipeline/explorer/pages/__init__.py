"""One file a page. Each has `show(visit)`, and its name is its path in the URL."""
