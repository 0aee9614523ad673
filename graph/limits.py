"""The stated limits. Past them, input is refused instead of exhausting memory or time."""

MAX_ELEMENTS = 1 << 30
"""Elements in one tensor."""

MAX_TRIPS = 100_000
"""Trips of all loops in one run, together."""

MAX_NESTING = 24
"""Subgraphs within subgraphs. Protobuf itself stops at about 32."""

MAX_WORKSPACE = 12 << 30
"""Bytes of results that one tape holds at a time."""
