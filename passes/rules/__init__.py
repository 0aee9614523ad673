"""The built-in rules. Each module is a pass."""
