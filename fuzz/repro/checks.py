"""The ends of the scripts: for each kind of finding, the code that looks whether the fault is still there."""

AGREES = """\
def agrees(results, expected):
    if isinstance(expected, list):
        return len(results) == len(expected) and all(map(agrees, results, expected))
    if not isinstance(expected, np.ndarray):
        return results == expected
    results = np.asarray(results)
    if results.shape != expected.shape or (results.dtype != expected.dtype and expected.dtype.kind not in "OU"):
        return False
    if expected.dtype.kind in "biuOUc":
        return np.array_equal(results, expected)
    results, expected = results.astype("float64"), expected.astype("float64")
    return (np.isclose(results, expected, RTOL, ATOL) | np.isnan(expected)).all()
"""

TIMED = "faulthandler.dump_traceback_later({patience:g}, exit=True)"

CALLED = """\
try:
    {call}
except Exception as error:
    if type(error).__name__ != "Unsupported":
        raise
    print("It declines the model.")
    sys.exit(0)"""

OPTIMIZE = "after = optimize(copy.deepcopy(MODEL))"
RUN = "results = run(MODEL, INPUTS)"

IS_MODEL = """\
after = after[0] if isinstance(after, tuple) else after
assert isinstance(after, onnx.ModelProto), f"it returned {type(after).__name__}, not a ModelProto\""""

CHECKER = "onnx.checker.check_model(after, full_check={full})"

COMPARED = """\
if isinstance(results, dict):
    results = [results[port.name] for port in MODEL.graph.output]
if not agrees(results, EXPECTED):
    sys.exit(f"expected {EXPECTED}\\nbut got {results}")"""

RUNNERS = """\
def on_onnxruntime(model, feeds):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def on_reference(model, feeds):
    with np.errstate(all="ignore"):
        return onnx.reference.ReferenceEvaluator(model).run(None, feeds)


def results_of(model, runner):
    inputs, outputs = ([port.name for port in ports] for ports in (model.graph.input, model.graph.output))
    feeds = {name if name in inputs else RENAMED.get(name): x for name, x in INPUTS.items()}
    results = dict(zip(outputs, runner(model, {name: x for name, x in feeds.items() if name in inputs})))
    return [results[port.name if port.name in outputs else RENAMED[port.name]] for port in MODEL.graph.output]
"""

BOTH_RUN = """\
for runner in (on_reference, on_onnxruntime):
    try:
        if not agrees(results_of(MODEL, runner), EXPECTED):
            raise ValueError("it gets the original wrong")
    except Exception as error:
        print(f"{runner.__name__}, nothing can be told: {error}")
        continue
    try:
        results = results_of(after, runner)
    except Exception as error:
        if "implement" in repr(error).lower():
            continue
        sys.exit(f"{runner.__name__}, the original runs, but the result does not: {error}")
    if not agrees(results, EXPECTED):
        sys.exit(f"{runner.__name__}, the original gives {EXPECTED}\\nbut the result gives {results}")"""

DIM_NAMES = """\
def false_dim_name(model):
    '''A name that the model declares for two sizes which differ in one run.'''
    feeds = {port.name: SIZED[port.name] for port in model.graph.input if port.name in SIZED}
    try:
        with np.errstate(all="ignore"):
            values = onnx.reference.ReferenceEvaluator(model).run(None, feeds, intermediate=True)
    except Exception:
        return None
    meant = {}
    for port in (*model.graph.input, *model.graph.value_info):
        for dim, size in zip(port.type.tensor_type.shape.dim, getattr(values.get(port.name), "shape", ())):
            first = meant.setdefault(dim.dim_param, (size, port.name))
            if dim.dim_param not in NO_NAMES and first[0] != size:
                return f"the dim {dim.dim_param!r} is {first[0]} in {first[1]!r}, and {size} in {port.name!r}"
"""

FALSE_DIM_NAME = """\
if false_dim_name(after) and not false_dim_name(MODEL):
    sys.exit(f"in the result, {false_dim_name(after)}")"""

AS_FOUND = """\
if onnx.printer.to_text(after) == onnx.printer.to_text(AFTER):
    sys.exit(f"No runner here shows it, but the result is still the one of which this holds: {FAULT}")"""

INTERFACE = """\
def interface(model):
    optional, symbols = {tensor.name for tensor in model.graph.initializer}, {}

    def size(dim):
        if dim.HasField("dim_value"):
            return dim.dim_value
        return f"free {symbols.setdefault(dim.dim_param or object(), len(symbols))}"

    def described(port):
        return port.name, onnx.TensorProto.DataType.Name(port.type.tensor_type.elem_type)

    inputs = [
        (*described(port), [size(dim) for dim in port.type.tensor_type.shape.dim], "optional" * (port.name in optional))
        for port in model.graph.input
    ]
    return {"inputs": inputs, "outputs": [described(port) for port in model.graph.output]}
"""

OTHER_INTERFACE = "interface(after) != interface(MODEL)"
INTERFACE_AS_FOUND = "interface(after) == interface(AFTER)"

INTERFACE_CHANGED = """\
if {test}:
    sys.exit(f"the interface was {{interface(MODEL)}}\\nbut it is now {{interface(after)}}")"""

REPLAYED = """\
with tempfile.TemporaryDirectory() as case:
    onnx.save(MODEL, os.path.join(case, "before.onnx"))
    with open(os.path.join(case, "case.json"), "w") as index:
        json.dump(CASE, index)
    if INPUTS is not None:
        np.savez(os.path.join(case, "inputs.npz"), **INPUTS)
    main = [sys.executable, "-c", "from graphcert.cli.app import main; main()"]
    words = ["fuzz", "--jobs=1", f"--target={TARGET}", f"--replay={case}", f"--out={case}"]
    if code := subprocess.call([*main, *words], cwd=FOLDER if os.path.isdir(FOLDER) else None):
        sys.exit(code)"""
"""A rule runs only in our engine, so its script has that replay the case."""
