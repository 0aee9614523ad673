"""Targets by name."""

from collections.abc import Sequence

from graphcert.fuzz import importing
from graphcert.fuzz.case import OWN, Subject
from graphcert.fuzz.report import Call, Target
from graphcert.fuzz.targets import peers
from graphcert.fuzz.targets.foreign import ForeignPass
from graphcert.fuzz.targets.own import OwnPasses
from graphcert.fuzz.targets.program import program
from graphcert.fuzz.targets.proving import PROVER, Proofs
from graphcert.fuzz.targets.runtimes import DEVICES, runtime_target
from graphcert.graph.errors import InputError
from graphcert.passes import catalog
from graphcert.passes.rule import Pass, Rule


def target(subject: Subject) -> Target:
    if subject.role == "runtime":
        return runtime_target(subject)
    if subject.role == "command":
        tool = program(subject.target, subject.folder)
        return ForeignPass(subject, tool, Call(tool.source(subject.patience)))
    if subject.target == OWN:
        return OwnPasses(_own_passes(subject.only), specializes=subject.only is None, proves=subject.proves)
    if subject.target == PROVER:
        return Proofs(_own_passes(None))
    if subject.target in DEVICES:
        return runtime_target(subject)
    if subject.target in peers.NAMES:
        return ForeignPass(subject, peers.peer(subject.target), Call(peers.source(subject.target), [subject.target]))
    imported = _imported(subject.target, subject.folder)
    if isinstance(imported, Rule):
        return OwnPasses([Pass("custom", "", (imported,))], specializes=False, proves=subject.proves)
    if not callable(imported):
        raise InputError(f"{subject.target} is neither a function nor a rule")
    package = subject.target.partition(":")[0].partition(".")[0]
    return ForeignPass(subject, imported, Call(importing.source(subject.target, subject.folder, "optimize"), [package]))


def _own_passes(only: Sequence[str] | None) -> list[Pass]:
    """With the rules that are off by default."""
    catalog.select(only, (), (), ())  # Refuses a name that it does not know.
    only = [rule.name for pass_ in catalog.built_in() for rule in pass_.rules] if only is None else only
    return catalog.select(only, (), only, ())


def _imported(name: str, folder: str) -> object:
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise InputError(
            f"there is no target {name!r}; give {', '.join((OWN, PROVER, *peers.NAMES, *DEVICES))} or module:function"
        )
    return importing.imported(name, folder)
