"""Clients of the outside services, one module each. They share the retries and rate limits of `http.py`."""
