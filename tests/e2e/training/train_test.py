"""The train and export calls, against NumPy. frameworks_test.py compares whole models with PyTorch and TensorFlow."""

import contextlib
import http.client
import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support import oracle
from tests.support.client import HEADER_LENGTH, ServerError, from_native
from tests.support.graphs import graph, node
from tests.support.training import gradients, labelled, new_scope, train, variable
from tests.support.zoo.perceptrons import perceptron

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(9, 70))
W, B = RANDOM.normal(0, 0.1, (70, 3)), RANDOM.normal(0, 0.1, 3)
CLASSES = RANDOM.integers(0, 3, 9)
SHARES = RANDOM.dirichlet(np.ones(3), 9)
BY_CLASS = labelled("cross_entropy", CLASSES, output="logits")


def linear(dtype="float32"):
    return graph(
        node("x", "Input", dtype=dtype, shape=["batch", 70]),
        node("fc.w", "Variable", dtype=dtype, initializer=W.tolist()),
        node("fc.b", "Variable", dtype=dtype, initializer=B.tolist()),
        node("fixed", "Variable", dtype=dtype, initializer=1, trainable=False),
        node("spare", "Variable", dtype=dtype, initializer=[1, 2]),
        node("calls", "Variable", dtype="int64", initializer=0),
        node("tick", "AssignAdd", "calls", 1),
        node("xw", "MatMul", "x", "fc.w"),
        node("scaled", "Mul", "xw", "fixed"),
        node("logits", "Add", "scaled", "fc.b"),
        node("shares", "Softmax", "logits"),
        node("odds", "Sigmoid", "logits"),
        node("squares", "Mul", "logits", "logits"),
        node("nothing", "Sub", "fc.b", "fc.b"),
        node("steep", "Sqrt", "nothing"),
        node("running", "CumProd", "logits", 1),
        outputs=["logits"],
    )


def cross_entropy(z, shares):
    logs = z - np.log(np.exp(z).sum(-1, keepdims=True))
    count = shares.sum()
    return -(shares * logs).sum() / count, (np.exp(logs) * shares.sum(-1, keepdims=True) - shares) / count


def binary_cross_entropy(z, targets):
    p = 1 / (1 + np.exp(-z))
    return -np.mean(targets * np.log(p) + (1 - targets) * np.log(1 - p)), (p - targets) / z.size


def squared_error(z, targets):
    return np.mean((z - targets) ** 2), 2 * (z - targets) / z.size


def descend(weights, gradients, state, kind="adam", learning_rate=1e-3, **settings):
    """One step, as the documentation of torch.optim gives it."""
    decay = settings.get("weight_decay", 0.01 * (kind == "adamw"))
    norm = np.sqrt(sum((g**2).sum() for g in gradients))
    step = state["step"] = state.get("step", 0) + 1
    for index, (w, g) in enumerate(zip(weights, gradients, strict=True)):
        limit = settings.get("clip_value", np.inf)
        g = np.clip(g, -limit, limit) * min(1, settings.get("clip_norm", np.inf) / (norm + 1e-6))
        if kind == "adamw":
            w *= 1 - learning_rate * decay
        else:
            g = g + decay * w
        m, v = state.get(index, (0, 0))
        if kind == "sgd":
            m = settings.get("momentum", 0) * m + g
            w -= learning_rate * (g + settings["momentum"] * m if settings.get("nesterov") else m)
        else:
            beta1, beta2 = settings.get("betas", (0.9, 0.999))
            m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
            w -= learning_rate * m / (1 - beta1**step) / (np.sqrt(v / (1 - beta2**step)) + settings.get("eps", 1e-8))
        state[index] = m, v


def train_linear(steps, criterion, **optimizer):
    w, b, state, losses = W.copy(), B.copy(), {}, []
    for _ in range(steps):
        loss, slope = criterion(X @ w + b)
        losses.append(loss)
        descend([w, b], [X.T @ slope, slope.sum(0)], state, **optimizer)
    return losses, w, b


def by_class(z):
    return cross_entropy(z, np.eye(3)[CLASSES])


@pytest.fixture
def scope(daemon):
    daemon.upload("linear", linear())
    return new_scope(daemon, durable=False)


@pytest.mark.kernels
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_optimizers_follow_their_formulas_across_calls(daemon, dtype, tolerance):
    daemon.upload("linear", linear(dtype))
    for optimizer in [
        {"kind": "sgd", "learning_rate": 0.05},
        {"kind": "sgd", "learning_rate": 0.02, "momentum": 0.9, "weight_decay": 0.1, "clip_value": 0.1},
        {"kind": "sgd", "momentum": 0.5, "nesterov": True, "clip_norm": 0.5, "learning_rate": 0.1},
        {},
        {"kind": "adam", "learning_rate": 0.01, "betas": [0.5, 0.9], "eps": 1e-3, "weight_decay": 0.1},
        {"kind": "adamw", "learning_rate": 0.01, "clip_norm": 1},
    ]:
        scope = new_scope(daemon, durable=False)
        replies = [
            train(daemon, "linear", scope, {"x": X.astype(dtype)}, BY_CLASS, optimizer=optimizer, steps=steps)
            for steps in (1, 4, 1)
        ]
        losses, w, b = train_linear(6, by_class, **optimizer)
        assert replies[0] == {"loss": pytest.approx(losses[0], tolerance)}
        assert replies[1] == {
            "loss": pytest.approx(losses[4], tolerance),
            "losses": pytest.approx(losses[1:5], tolerance),
        }
        oracle.assert_close(variable(daemon, scope, "linear/fc.w"), w.astype(dtype), tolerance)
        oracle.assert_close(variable(daemon, scope, "linear/fc.b"), b.astype(dtype), tolerance)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("batch", "inputs", "outputs"), [(1, 3, 1), (33, 150, 9), (47, 64, 8), (7, 19, 130), (300, 270, 41)]
)
def test_a_gradient_that_is_applied_as_it_is_multiplied_out(daemon, batch, inputs, outputs):
    x, w = RANDOM.integers(-3, 4, (batch, inputs)), RANDOM.normal(0, 0.1, (outputs, inputs))
    nodes, feeds = [helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)], {"x": x.astype(np.float32)}
    daemon.upload("dense", oracle.make_model(nodes, feeds, ["y"], {"w": w.astype(np.float32)}))
    scope, optimizer, state = (
        new_scope(daemon, durable=False),
        {"kind": "adamw", "learning_rate": 0.01, "eps": 0.01},
        {},
    )
    train(
        daemon,
        "dense",
        scope,
        feeds,
        labelled("squared_error", np.ones((batch, outputs))),
        optimizer=optimizer,
        steps=3,
    )
    for _ in range(3):
        descend([w], [squared_error(x @ w.T, 1)[1].T @ x], state, **optimizer)
    oracle.assert_close(variable(daemon, scope, "dense/w"), w.astype(np.float32), 1e-5)

    # The squares of this gradient overflow, though the loss does not.
    feeds["x"][-1, -1] = 1e30
    with pytest.raises(ServerError, match="of 'w' is not finite"):
        train(daemon, "dense", scope, feeds, "y", optimizer=optimizer)


@pytest.mark.kernels
@pytest.mark.parametrize("transposed", [False, True])
def test_large_layers_after_a_relu_follow_numpy_across_calls(daemon, transposed):
    """Large enough for weights that are streamed, and for arrays that start at staggered places."""
    random = np.random.default_rng(1)
    x, targets = random.normal(size=(32, 200)), random.normal(size=(32, 210))
    a, b = random.normal(0, 0.1, (200, 530)), random.normal(0, 0.1, (530, 210))
    nodes = [
        helper.make_node("Gemm", ["x", "a"], ["z"], transB=transposed),
        helper.make_node("Relu", ["z"], ["h"]),
        helper.make_node("Gemm", ["h", "b"], ["y"], transB=transposed),
    ]

    def stored():
        return {name: (w.T if transposed else w).astype(np.float32, order="C") for name, w in (("a", a), ("b", b))}

    feeds, optimizer, state = {"x": x.astype(np.float32)}, {"learning_rate": 0.01, "eps": 1e-3}, {}
    daemon.upload("wide", oracle.make_model(nodes, feeds, ["y"], stored()))
    scope = new_scope(daemon)
    for steps in (3, 1):
        train(daemon, "wide", scope, feeds, labelled("squared_error", targets), optimizer=optimizer, steps=steps)
    for _ in range(4):
        h = np.maximum(x @ a, 0)
        slope = squared_error(h @ b, targets)[1]
        descend([a, b], [x.T @ (slope @ b.T * (h > 0)), h.T @ slope], state, **optimizer)
    for name, expected in stored().items():
        oracle.assert_close(variable(daemon, scope, f"wide/{name}"), expected, 1e-5)


@pytest.mark.parametrize(
    ("loss", "criterion"),
    [
        (labelled("cross_entropy", CLASSES), by_class),
        (labelled("cross_entropy", CLASSES[:, None] * 1.0, output="shares"), by_class),
        (labelled("cross_entropy", np.eye(3, dtype=int)[CLASSES]), by_class),
        (labelled("cross_entropy", SHARES), lambda z: cross_entropy(z, SHARES)),
        (
            labelled("cross_entropy", np.where(CLASSES == 1, -100, CLASSES), ignore_index=-100),
            lambda z: cross_entropy(z, np.diag([1, 0, 1])[CLASSES]),
        ),
        (labelled("binary_cross_entropy", SHARES), lambda z: binary_cross_entropy(z, SHARES)),
        (
            labelled("binary_cross_entropy", SHARES > 0.3, output="odds"),
            lambda z: binary_cross_entropy(z, SHARES > 0.3),
        ),
        (labelled("squared_error", SHARES * 5), lambda z: squared_error(z, SHARES * 5)),
        ("squares", lambda z: squared_error(z, 0)),
    ],
)
def test_losses(daemon, scope, loss, criterion):
    optimizer = {"kind": "sgd", "learning_rate": 0.05}
    reply = train(daemon, "linear", scope, {"x": X.tolist()}, loss, optimizer=optimizer, steps=3)
    losses, w, _ = train_linear(3, criterion, **optimizer)
    assert reply["losses"] == pytest.approx(losses, 1e-5)
    oracle.assert_close(variable(daemon, scope, "linear/fc.w"), w.astype(np.float32), 1e-5)


@pytest.mark.parametrize("shape", [{"shape": [None, 3]}, {}])
def test_a_softmax_over_another_axis_is_not_taken_for_the_losses_own(daemon, scope, shape):
    nodes = [node("x", "Input", **shape), node("b", "Variable", initializer=[0.0, 0, 0]), node("z", "Add", "x", "b")]
    daemon.upload("columns", graph(*nodes, node("y", "Softmax", "z", axis=-2)))
    reply = train(daemon, "columns", scope, {"x": SHARES.tolist()}, labelled("cross_entropy", CLASSES, output="y"))
    assert reply["loss"] == pytest.approx(by_class(np.exp(SHARES) / np.exp(SHARES).sum(0))[0], 1e-5)


def test_one_call_predicts_and_learns_and_only_its_scope_changes(daemon, scope):
    feeds, other = {"x": X.tolist()}, new_scope(daemon, durable=False)
    before = daemon.run("linear", feeds)["logits"]
    reply = train(
        daemon, "linear", scope, feeds, BY_CLASS, variables=["*.b"], fetches=["logits"], targets=["tick"], steps=3
    )
    oracle.assert_close(from_native(reply["outputs"]["logits"]), before, 1e-6)
    held = daemon.call("GET", f"/api/v1/scopes/{scope}")["variables"]
    assert {name.split(":")[0] for name in held} == {"linear/calls", "linear/fc.b"}
    assert variable(daemon, scope, "linear/calls") == 3
    assert np.abs(daemon.run("linear", feeds, scope=scope)["logits"] - before).min() > 1e-3
    for untouched in (None, other):
        np.testing.assert_array_equal(daemon.run("linear", feeds, scope=untouched)["logits"], before)


def test_optimizer_state_survives_a_crash_goes_with_a_fork_and_is_not_inherited(serve, tmp_path):
    daemon = serve(tmp_path)
    daemon.upload("linear", linear())
    scope = new_scope(daemon)
    train(daemon, "linear", scope, {"x": X.tolist()}, BY_CLASS, steps=3)
    daemon.kill()
    daemon.start()
    daemon.call("POST", f"/api/v1/scopes/{scope}/fork", {"id": "fork"})
    child = new_scope(daemon, parent=scope)
    for each in (child, "fork", scope):
        train(daemon, "linear", each, {"x": X.tolist()}, BY_CLASS)
    (_, w, b), (_, later, _) = train_linear(3, by_class), train_linear(4, by_class)
    descend([w], [X.T @ by_class(X @ w + b)[1]], {})
    for each, expected in [(scope, later), ("fork", later), (child, w)]:
        oracle.assert_close(variable(daemon, each, "linear/fc.w"), expected.astype(np.float32), 1e-6)


@pytest.mark.parametrize("extra", ["fixed", "counted", "trained-in-a-branch", "differentiated"])
def test_several_steps_in_a_call_equal_as_many_calls(daemon, extra):
    """A call computes the layers below the trained ones once, where they are the same in every step."""
    through_head = graph(node("inner", "MatMul", "hidden", "head"))
    term = {
        "fixed": [node("term", "ReduceMean", "low", [1])],
        "counted": [node("tick", "AssignAdd", "count", 1), node("term", "Mul", "side", "tick")],
        "trained-in-a-branch": [node("term", "If", True, then_branch=through_head, else_branch={"outputs": ["side"]})],
        "differentiated": [node("slope", "Gradient", "hidden", "x"), node("term", "ReduceSum", "slope", [1])],
    }[extra]
    nodes = [
        node("x", "Input", shape=["batch", 70]),
        node("count", "Variable", initializer=0.0, trainable=False),
        node("body", "Variable", initializer=W.tolist()),
        node("head", "Variable", shape=[3, 3]),
        node("low", "MatMul", "x", "body"),
        node("hidden", "Tanh", "low"),
        node("side", "Sin", "low"),
        node("top", "MatMul", "hidden", "head"),
    ]
    daemon.upload("deep", graph(*nodes, *term, node("y", "Add", "top", "term")))
    request = {"feeds": {"x": X.tolist()}, "loss": labelled("squared_error", SHARES), "variables": ["head"]}
    request |= {"optimizer": {"learning_rate": 0.1}, "fetches": ["hidden", "y"]}
    once, often = new_scope(daemon, durable=False), new_scope(daemon, durable=False)
    for scope in (once, often):
        daemon.call("PUT", f"/api/v1/scopes/{scope}/variables/deep/body", (2 * W).tolist())
    together = train(daemon, "deep", once, **request, steps=4)
    apart = [train(daemon, "deep", often, **request) for _ in range(4)]
    assert together["losses"] == pytest.approx([reply["loss"] for reply in apart], 1e-5)
    for name, tensor in together["outputs"].items():
        oracle.assert_close(from_native(tensor), from_native(apart[0]["outputs"][name]), 1e-6)


def test_a_weight_that_is_a_factor_of_another_gradient_keeps_its_old_value(daemon):
    a, b = RANDOM.normal(size=(4, 70)), RANDOM.normal(size=(70, 80))
    weights = [node(name, "Variable", initializer=value.tolist()) for name, value in (("a", a), ("b", b))]
    daemon.upload("factors", graph(*weights, node("y", "MatMul", "a", "b")))
    scope, optimizer = new_scope(daemon, durable=False), {"kind": "sgd", "learning_rate": 0.5}
    train(daemon, "factors", scope, {}, labelled("squared_error", np.zeros((4, 80))), optimizer=optimizer, steps=3)
    for _ in range(3):
        slope = squared_error(a @ b, 0)[1]
        descend([a, b], [slope @ b.T, a.T @ slope], {}, **optimizer)
    oracle.assert_close(variable(daemon, scope, "factors/b"), b.astype(np.float32), 1e-5)


@pytest.mark.parametrize("sparse", [True, False])
def test_an_embedding_step_touches_its_rows_only(daemon, sparse):
    table = RANDOM.normal(size=(30000, 8)).astype(np.float32)
    nodes = [helper.make_node("Gather", ["table", side], [f"{side}_rows"]) for side in "ab"]
    nodes.append(helper.make_node("Add", ["a_rows", "b_rows"], ["y"]))
    inputs = {"a": (np.int64, [None]), "b": (np.int32, [None])}
    daemon.upload("lookup", oracle.make_model(nodes, inputs, ["y"], {"table": table}))
    scope, optimizer = new_scope(daemon), {"kind": "adamw", "learning_rate": 0.1, "clip_norm": 0.3}
    expected, state = table.astype(np.float64), {}
    for a, b, steps in [([5, 5, -1], [7, 5, 0], 1), ([7, 9], [29999, 9], 3), ([5], [9], 1)]:
        loss = labelled("squared_error", np.ones((len(a), 8)))
        train(daemon, "lookup", scope, {"a": a, "b": b}, loss, optimizer={**optimizer, "sparse": sparse}, steps=steps)
        for _ in range(steps):
            gradient, old, old_moments = np.zeros_like(expected), expected.copy(), state.get(0, (0, 0))
            np.add.at(gradient, a + b, np.tile(squared_error(expected[a] + expected[b], 1)[1], (2, 1)))
            descend([expected], [gradient], state, **optimizer)
            moved = gradient.any(1, keepdims=True) | (not sparse)
            expected = np.where(moved, expected, old)
            state[0] = [np.where(moved, *pair) for pair in zip(state[0], old_moments, strict=True)]
    oracle.assert_close(variable(daemon, scope, "lookup/table"), expected.astype(np.float32), 1e-6)
    assert (daemon.call("GET", f"/api/v1/scopes/{scope}")["bytes"] < table.nbytes / 4) == sparse


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"variables": ["conv.*"]}, r"'conv\.\*' matches no trainable variable; the model has 'fc\.w', 'fc\.b'"),
        ({"variables": ["fc.ww"]}, "no variable named 'fc.ww'; did you mean 'fc.w'"),
        ({"variables": ["fixed"]}, "'fixed' is frozen"),
        ({"variables": "calls"}, "'calls' is int64"),
        ({"variables": ["fc.w", "spare"]}, "no gradient with respect to 'spare'"),
        ({"variables": ["sp*"]}, "no gradient with respect to any"),
        ({"variables": []}, "is empty"),
        ({"loss": labelled("cross_entropy", [0] * 8 + [3])}, "label 3 .number 8.* the classes are 0 to 2"),
        ({"loss": labelled("cross_entropy", [-1] * 9)}, "label -1 .* out of range"),
        ({"loss": labelled("cross_entropy", [0.5] * 9)}, "label 0.5 .* out of range"),
        ({"loss": labelled("cross_entropy", [0, 1])}, r"has shape \[2\], but an output of shape \[9, 3\] needs \[9\]"),
        ({"loss": labelled("cross_entropy", [7] * 9, ignore_index=7)}, "every label is ignored"),
        ({"loss": labelled("cross_entropy", ["cat"] * 9)}, "must be numbers"),
        ({"loss": labelled("binary_cross_entropy", SHARES + 1)}, "must be from 0 to 1"),
        ({"loss": labelled("squared_error", [1, 2, 3])}, r"has shape \[3\]"),
        ({"loss": labelled("squared_error", SHARES * np.nan)}, "the loss is not finite"),
        ({"loss": labelled("hinge", [])}, "no loss 'hinge'"),
        ({"loss": {"kind": "squared_error"}}, 'needs "labels"'),
        ({"loss": "tick"}, "'tick' is int64"),
        ({"loss": None}, 'lacks "loss"'),
        ({"loss": "running"}, "'running'.*CumProd.*no gradient rule"),
        ({"loss": "steep", "variables": ["fc.b"]}, "gradient .* of 'fc.b' is not finite"),
        ({"loss": "steep", "optimizer": {"clip_norm": 1}}, "gradient of 'fc.b' is not finite"),
        ({"loss": "steep", "optimizer": {"clip_value": 1}}, "gradient .* of 'fc.b' is not finite"),
        ({"loss": "squares", "optimizer": {"kind": "sgd", "learning_rate": 1e4}, "steps": 50}, r"step \d+ of 50"),
        ({"feeds": {"x": {"shape": [0, 70], "data": []}}}, "nothing to learn from"),
        ({"feeds": {}}, "lacks the input 'x'"),
        ({"optimizer": "lion"}, "no optimizer 'lion'"),
        ({"optimizer": {"learning_rate": -1}}, '"learning_rate" must be finite and not negative'),
        ({"optimizer": {"kind": "adam", "momentum": 0.9}}, "momentum"),
        ({"optimizer": {"betas": [0.9, 1]}}, '"betas" must be at least 0 and below 1'),
        ({"steps": 0}, '"steps" must be from 1'),
    ],
)
def test_a_refused_call_names_the_cause_and_changes_nothing(daemon, scope, fields, message):
    body = {"feeds": {"x": X.tolist()}, "loss": BY_CLASS}
    train(daemon, "linear", scope, **body)
    before = daemon.request("GET", f"/api/v1/scopes/{scope}/export").ok()
    with pytest.raises(ServerError, match=f"^400 .*{message}"):
        train(daemon, "linear", scope, **{**body, **fields})
    after = daemon.request("GET", f"/api/v1/scopes/{scope}/export")
    assert (after.body, after.headers["ETag"]) == (before.body, before.headers["ETag"])


def test_the_parameters_of_spelt_out_norms_are_trainable_and_statistics_and_masks_are_not(daemon):
    lines = """ReduceMean x>mean, Sub x mean>d, Mul d d>dd, ReduceMean dd>var, Add var eps>ve, Sqrt ve>sd, Div d sd>n,
        Mul n gamma>g, Add g beta>a, Add variance eps>ve2, Sqrt ve2>sd2, Reciprocal sd2>r,
        Mul r scale>inverse, Mul a inverse>b,
        Mul average inverse>offset, Sub shift offset>c, Add b c>e, Add e mask>f, MatMul f w>h, Mul h units>y"""
    steps = [(*line.split(">")[0].split(), line.split(">")[1]) for line in lines.split(",")]
    nodes = [helper.make_node(op, inputs, [output]) for op, *inputs, output in steps]
    nodes.append(helper.make_node("Constant", [], ["mask"], value=numpy_helper.from_array(B)))
    weights = dict.fromkeys(["gamma", "beta", "variance", "average", "shift", "scale", "units"], B) | {
        "w": np.eye(3),
        "eps": 1e-5,
    }
    daemon.upload("norms", oracle.make_model(nodes, {"x": SHARES}, ["y"], weights))
    assert gradients(daemon, "norms", {"x": SHARES}).keys() == {"gamma", "beta", "scale", "shift", "w"}


def test_a_glob_finds_the_weights_that_pytorch_exported_without_names(daemon):
    nodes = [
        helper.make_node("MatMul", ["x", "onnx::MatMul_7"], ["a"], "/body/layer.0/MatMul"),
        helper.make_node("Add", ["a", "body.layer.0.bias"], ["b"], "/body/layer.0/Add"),
        helper.make_node("MatMul", ["b", "onnx::MatMul_8"], ["y"], "/head/MatMul"),
    ]
    weights = {"onnx::MatMul_7": W, "body.layer.0.bias": B, "onnx::MatMul_8": np.eye(3)}
    daemon.upload("net", oracle.make_model(nodes, {"x": X}, ["y"], weights))
    for glob, expected in [("body.layer.0.*", list(weights)[:2]), ("*.weight", list(weights)[::2])]:
        scope = new_scope(daemon, durable=False)
        train(daemon, "net", scope, {"x": X}, "y", variables=[glob], optimizer="sgd")
        assert set(daemon.call("GET", f"/api/v1/scopes/{scope}")["variables"]) == {f"net/{name}" for name in expected}


def test_the_new_weights_and_moments_count_against_the_memory_of_a_run(serve, tmp_path):
    daemon = serve(tmp_path, "--run-memory", 2_500_000)
    daemon.upload("mlp", perceptron(512, 512))
    scope, feeds = new_scope(daemon, durable=False), {"x": np.ones((1, 512), np.float32)}
    train(daemon, "mlp", scope, feeds, "y", optimizer={"kind": "sgd", "momentum": 0.9}, steps=3)
    with pytest.raises(ServerError, match=r"^413 .*memory limit"):
        train(daemon, "mlp", scope, feeds, "y", optimizer="adam")


def test_a_retry_does_not_train_twice_and_tensors_may_be_binary(daemon, scope):
    x, labels = X.astype(np.float32), CLASSES.astype(np.int32)
    feed, label = (
        {"dtype": a.dtype.name, "shape": a.shape, "parameters": {"binary_data_size": a.nbytes}} for a in (x, labels)
    )
    head = json.dumps({"loss": {"kind": "cross_entropy", "labels": label}, "feeds": {"x": feed}}).encode()
    body, headers = head + labels.tobytes() + x.tobytes(), {"X-Scope": scope, HEADER_LENGTH: str(len(head))}
    path = "/api/v1/models/linear/train"
    first, again = (daemon.request("POST", path, body, headers | {"Idempotency-Key": "once"}).ok() for _ in range(2))
    assert first.json() == again.json() == {"loss": pytest.approx(train_linear(1, by_class)[0][0], 1e-5)}
    conditional = headers | {"If-Match": first.headers["ETag"]}
    assert [daemon.request("POST", path, body, conditional).status for _ in range(2)] == [200, 412]
    assert variable(daemon, scope, "linear/fc.w:adam_step") == 2


def test_training_needs_a_scope(daemon, scope):
    with pytest.raises(ServerError, match=r"^400 .*X-Scope"):
        train(daemon, "linear", None, {"x": X.tolist()}, BY_CLASS)


def test_inference_is_served_during_training_and_a_client_that_leaves_changes_nothing(serve, tmp_path):
    daemon = serve(tmp_path, "--threads", 1)
    model, feeds = perceptron(256, 512, 2), {"x": np.ones((64, 256), np.float32)}
    daemon.upload("mlp", model)
    scope, expected = new_scope(daemon, durable=False), oracle.run_reference(model, feeds)
    short = {"feeds": {"x": feeds["x"].tolist()}, "loss": labelled("cross_entropy", [0, 1] * 32)}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as trainer:
        trainer.request("POST", "/api/v1/models/mlp/train", json.dumps({**short, "steps": 100000}), {"X-Scope": scope})
        for _ in range(30):
            oracle.assert_outputs_close(daemon.infer("mlp", feeds, scope=scope), expected)
    train(daemon, "mlp", scope, **short)
    assert variable(daemon, scope, "mlp/w0:adam_step") == 1


def export(daemon, model, scope=None):
    reply = daemon.request("GET", f"/api/v1/models/{model}/export", headers={"X-Scope": scope} if scope else {})
    return onnx.load_from_string(reply.ok().body)


def test_export_has_the_scopes_weights_wherever_the_file_kept_them(serve, tmp_path):
    def weight(name, *shape):
        return numpy_helper.from_array(RANDOM.normal(size=shape).astype(np.float32), name)

    def side(name):
        output = helper.make_tensor_value_info(f"{name}_y", TensorProto.FLOAT, None)
        nodes = [helper.make_node("MatMul", ["b", name], [output.name])]
        return helper.make_graph(nodes, name, [], [output], [weight(name, 40, 3)])

    nodes = [
        helper.make_node("Constant", [], ["bias"], value=helper.make_tensor("", TensorProto.FLOAT, [40], range(40))),
        helper.make_node("Cast", ["nibbles"], ["offsets"], to=TensorProto.FLOAT),
        helper.make_node("Gemm", ["x", "external", "bias"], ["a"]),
        helper.make_node("Tanh", ["a"], ["b"]),
        helper.make_node("If", ["which"], ["c"], then_branch=side("left"), else_branch=side("right")),
        helper.make_node("Add", ["c", "offsets"], ["y"]),
    ]
    feeds = {"x": X.astype(np.float32), "which": np.array(True)}
    model = oracle.make_model(nodes, feeds, ["y"])
    model.graph.initializer.extend(
        [weight("external", 70, 40), helper.make_tensor("nibbles", TensorProto.INT4, [3], [-8, 7, -1])]
    )
    helper.set_model_props(model, {"author": "kept"})
    before = oracle.run_reference(model, feeds)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    daemon = serve(tmp_path / "model.onnx")
    for file in list(tmp_path.iterdir()):
        file.write_bytes(b"")

    parent = new_scope(daemon)
    daemon.call("PUT", f"/api/v1/scopes/{parent}/variables/model/bias", [0.5] * 40)
    train(daemon, "model", parent, feeds, labelled("squared_error", SHARES), optimizer={"learning_rate": 0.1}, steps=5)
    child = new_scope(daemon, parent=parent)
    daemon.call("PUT", f"/api/v1/scopes/{child}/variables/model/nibbles", [1, -2, 3])
    tuned = export(daemon, "model", child)
    assert tuned.metadata_props == model.metadata_props
    after = oracle.run_reference(tuned, feeds)
    oracle.assert_outputs_close(after, daemon.infer("model", feeds, scope=child))
    assert oracle.relative_error(after["y"], before["y"]) > 0.1
    oracle.assert_outputs_close(oracle.run_reference(export(daemon, "model"), feeds), before, 0)

    daemon.call("PUT", f"/api/v1/scopes/{child}/variables/model/nibbles", [1, 8, 3])
    with pytest.raises(ServerError, match=r"'nibbles' has 4-bit elements"):
        export(daemon, "model", child)


def test_only_onnx_models_export(daemon, scope):
    with pytest.raises(ServerError, match=r"only a model that came from ONNX"):
        export(daemon, "linear", scope)
