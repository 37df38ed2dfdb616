"""The parts of `sync --follow`: the loop, its helper thread, and notifications."""
