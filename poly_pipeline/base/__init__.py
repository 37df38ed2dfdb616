"""Small things that every other package uses: time spans, errors, notes and progress."""
