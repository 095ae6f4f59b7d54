"""The outcome of fitting a log, as tables for the terminal and as an HTML page."""
