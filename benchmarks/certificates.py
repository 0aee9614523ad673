"""The size of each model's certificate, and the time of `check` beside that of the `optimize` that made it.

    certificates.py MODEL.onnx ... [--rounds N] [-- FLAGS OF OPTIMIZE]

Times are the processor times of whole processes, the least of the rounds. `check` runs with passes/ made unimportable.
It exits with 1 if a certificate is not confirmed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from process import GRAPHCERT, measure

WITHOUT_PASSES = [*GRAPHCERT[:2], f"import sys; sys.modules['graphcert.passes'] = None; {GRAPHCERT[2]}"]


def is_confirmed(model: Path, flags: list[str], rounds: int, folder: Path) -> bool:
    result, certificate = folder / "result.onnx", folder / "certificate.json"
    made, checked = [], []
    for _ in range(rounds):
        made.append(measure(*GRAPHCERT, "optimize", model, result, "--json", certificate, *flags))
        if made[-1].exit_code:
            print(f"{model.name:32} optimize exits with {made[-1].exit_code}")
            return False
        checked.append(measure(*WITHOUT_PASSES, "check", certificate, model, result))
    first, second = (min(cost.processor_seconds for cost in costs) for costs in (made, checked))
    size, code = certificate.stat().st_size, max(cost.exit_code for cost in checked)
    sizes = f"{size / 1e3:8.0f} {size / model.stat().st_size:8.2%}"
    print(f"{model.name:32} {code:4} {sizes} {first:10.1f} {second:8.1f} {second / first:6.2f}", flush=True)
    return not code


def main() -> int:
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args(words[:cut])
    print(f"{'':32} exit       kB of model optimize, s check, s  ratio")
    with tempfile.TemporaryDirectory() as folder:
        confirmed = [is_confirmed(model, words[cut + 1 :], args.rounds, Path(folder)) for model in args.models]
    return 0 if all(confirmed) else 1


if __name__ == "__main__":
    sys.exit(main())
