"""One file a page. Each has `build(page, reading, visit)`, which fills the page in."""
