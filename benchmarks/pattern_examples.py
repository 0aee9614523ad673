"""On what share of graphcert's rules do the examples that are made from a pattern alone fire?

Each rule's own example is withheld. Rules whose pattern matches any op are left out.
"""

from collections import Counter

from graphcert.fuzz.seeds.built_in import built_in_seeds
from graphcert.fuzz.seeds.patterns import pattern_examples
from graphcert.fuzz.targets.own import Recorder
from graphcert.graph.domain import Domain
from graphcert.graph.ir import Model
from graphcert.ops.analysis import Analyzer
from graphcert.ops.empty import with_sizes_that_run
from graphcert.passes import catalog
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass, Rule


def fires(rule: Rule, model: Model, analyzer: Analyzer) -> bool:
    check = Recorder(None)
    graph = with_sizes_that_run(model.graph, Domain(), analyzer)
    PassManager(model.opset, analyzer, check, lambda _: None).once(graph, Pass("alone", "", (rule,)))
    return bool(check.windows)


def main() -> None:
    analyzer, counts = Analyzer(), Counter[str]()
    for rule in (rule for pass_ in catalog.built_in() for rule in pass_.rules if None not in rule.patterns):
        by_pattern = any(fires(rule, model, analyzer) for model in pattern_examples(rule))
        by_seed = any(fires(rule, model, analyzer) for model in built_in_seeds().values())
        counts.update(rules=1, by_pattern=by_pattern, by_seed=by_seed, by_either=by_pattern or by_seed)
        if not (by_pattern or by_seed):
            print("never fired:", rule.name)
    print(dict(counts))


if __name__ == "__main__":
    main()
