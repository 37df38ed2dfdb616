"""One file for each derived table. Recipes are pure: they are given rows, and read no file."""
