"""One file for each page. Its `build(page, folder, visit)` asks one question, and lays the answer out on the page."""
