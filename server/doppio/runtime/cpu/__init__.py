"""The CPU back end: graphs as native plans."""
