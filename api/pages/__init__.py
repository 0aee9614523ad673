"""The reports for people: one self-contained HTML page for each command."""
