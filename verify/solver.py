"""Z3 with limits that repeat. Each question gets a new solver with a limit on its work."""

from typing import Any

import z3

# A limit on Z3's own count of work, not on the clock, so that results repeat.
_RESOURCE_LIMIT = 300_000
_LAST_RESORT_MS = 10_000


def new_solver() -> Any:
    """In a context of its own, so that no answer depends on an earlier question."""
    solver = z3.SimpleSolver(z3.Context())
    solver.set("rlimit", _RESOURCE_LIMIT)
    # Groebner bases hardly count towards that limit, and take minutes on the products that Reshape's 0 and -1 make.
    solver.set("arith.nl.grobner", False)
    solver.set("ctrl_c", False)  # Or Z3 would take Ctrl-C as meant for this one question.
    solver.set("timeout", _LAST_RESORT_MS)
    return solver
