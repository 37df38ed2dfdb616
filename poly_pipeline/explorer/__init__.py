"""The same answers in a browser: pages that the server renders, and a script that keeps them current."""
