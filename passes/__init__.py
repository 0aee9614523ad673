"""Rewrite rules, the engine that applies them, and the manager that has each pass checked."""
