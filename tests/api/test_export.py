"""`export_c`: the compiled C against Pinocchio, and against eager PyTorch and its autograd."""

import re
import subprocess

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import torchrbd as rbd
from torchrbd.api import export

from support.calls import CORE, TOOLBOX
from support.compare import assert_matches, random_state
from support.differential import randn
from support.exported import LANGUAGES, Exported, compile_with
from support.oracle import Oracle
from support.robots import ARM, BRANCHED

INF, NAN = torch.inf, torch.nan


@pytest.fixture
def stem(tmp_path):
    return tmp_path / "made" / "law"


def eager(function, *args):
    with rbd.backend("torch"):
        return tree_leaves(function(*args))


def check(stem, function, *args, derivatives=False, tolerance=1e-11, **options):
    """It is exported at zeros, so that nothing of the examples' values can be left in it."""
    examples = [torch.zeros_like(x) for x in args]
    rbd.export_c(function, examples, stem, derivatives=derivatives)
    compiled, like = Exported(stem, **options), next(x for x in args if x.is_floating_point())
    results = eager(function, *args)
    limits = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    got = compiled(args, [y.shape for y in results])
    torch.testing.assert_close(got, [y.to(like) for y in results], **limits)
    if derivatives:
        real = [k for k, x in enumerate(args) if x.is_floating_point()]
        real = real if derivatives is True else derivatives

        def of_real(*xs):
            given = dict(enumerate(args)) | dict(zip(real, xs, strict=True))
            return tuple(y for y in eager(function, *given.values()) if y.is_floating_point())

        expected = tree_leaves(
            torch.autograd.functional.jacobian(of_real, tuple(args[k] for k in real))
        )
        got = compiled(args, [y.shape for y in expected], "_jacobian")
        torch.testing.assert_close(got, expected, **limits)


def everything():
    """Loops of both kinds, a table, a network, integers, and a long stretch of arithmetic."""
    model, heights = rbd.load(ARM), 0.1 * randn(6, 7)  # steeper ground would make it chaotic
    network = nn.Sequential(nn.Linear(2, 40), nn.ELU(), nn.Linear(40, 2)).double()

    def function(x, pushes, q, unused):
        def step(x, push):
            points = x.sin().view(1, 1, 1, 2)
            height = functional.grid_sample(heights[None, None], points, align_corners=True)
            x = network(x) + push + height.sum()
            x = rbd.while_loop(lambda y: y.norm() > 0.5, lambda y: 0.8 * y, x, 5)
            return x, x[x.argmax()]

        last, peaks = rbd.scan(step, x, pushes)
        return last, peaks, last.argmin(), rbd.aba(model, q, q, q * peaks.mean())

    return function, randn(2), randn(20, 1), randn(model.nq), randn(2)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_kind_of_code_compiles_cleanly_and_is_right(stem, compiler, language):
    options = {"compiler": compiler, "language": language, "optimise": "-O2"}
    check(stem, *everything(), derivatives=[0, 1], **options)


@pytest.mark.parametrize("name", ["rnea", "crba", "aba"])
def test_the_dynamics_are_pinocchios(stem, name):
    model = rbd.load(BRANCHED, floating_base=True)
    state = random_state(model, 1)
    sample = [x[0] for x in state]
    rbd.export_c(lambda q, v, a: CORE[name](model, q, v, a), sample, stem)
    expected = Oracle(BRANCHED, model, True).over(name, *state[: 1 if name == "crba" else 3])[0]
    assert_matches(Exported(stem)(sample, [expected.shape])[0], expected)


def test_the_toolbox_exports(stem):
    model = rbd.load(ARM, floating_base=True)
    function = lambda q, v, a: [call(model, q, v, a) for call in TOOLBOX.values()]  # noqa: E731
    check(stem, function, *random_state(model), tolerance=1e-8)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_elementwise_operations_at_awkward_values(stem, dtype, tolerance):
    names = "sin cos tan tanh exp expm1 log log1p sqrt rsqrt erf abs floor ceil round trunc sign"
    names += " asin acos atan sinh cosh asinh sigmoid relu reciprocal isnan isinf"

    def function(x, y):
        pairs = (torch.atan2, torch.minimum, torch.maximum, torch.pow, torch.eq, torch.le)
        constants = x.new_tensor([INF, -INF, NAN, 1e-40, -1e30])
        unary = [getattr(torch, name)(x) for name in names.split()]
        return *unary, *(f(x, y) for f in pairs), -x - -y, x[4:9] * constants

    x = torch.tensor([NAN, INF, -INF, 0, -0.5, 0.5, 1.5, 2.5, -3.0, 1e-9, 30.0], dtype=dtype)
    check(stem, function, x, x.roll(4), tolerance=tolerance)


def test_computed_indices_stay_inside_their_tables(stem):
    table = randn(50)
    rbd.export_c(lambda x: table[x.long()], [randn(5)], stem)
    (got,) = Exported(stem)([torch.tensor([3, -2, 1e9, -1e9, NAN]).double()], [(5,)])
    assert torch.equal(got[:4], table[[3, -2, -1, 0]]) and got[4] in table


@pytest.mark.parametrize("rows", [1, 40], ids=["by rows", "by columns"])
def test_jacobians_by_a_table_beside_an_integer_argument(stem, rows):
    function = lambda table, k, x: (table[k] * x).sum().sin().repeat(rows).cumsum(0)  # noqa: E731
    check(stem, function, randn(30), torch.tensor([4, 29, 4]), randn(3), derivatives=True)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2).double()

    @rbd.fuse(in_dims=(None, 0))
    def act(self, x):
        return self.layer(x).tanh()

    def forward(self, observation):
        return self.layer(observation).tanh()


@pytest.mark.parametrize("pick", [lambda p: p, lambda p: p.act, rbd.fuse])
def test_weights_are_frozen_at_their_present_values(stem, pick):
    policy, x = Policy(), randn(3)
    for _ in range(2):
        rbd.export_c(pick(policy), [x], stem)
        expected = policy(x)
        nn.init.normal_(policy.layer.weight)
    assert_matches(Exported(stem)([x], [(2,)])[0], expected)


def test_nested_and_plain_arguments(stem):
    model = rbd.load(ARM)
    heavy, (q, v, _) = model.replace(mass=2 * model.mass), random_state(model)

    def function(model, state, scale):
        return {"tau": scale * rbd.bias_forces(model, state["q"], state["v"]), "q": state["q"]}

    rbd.export_c(function, (heavy, {"v": v.numpy(), "q": q}, 0.5), stem, comment="In N m.")
    got = Exported(stem)([v, q], [v.shape, q.shape])
    torch.testing.assert_close(got, [0.5 * rbd.bias_forces(heavy, q, v), q])
    header = stem.with_suffix(".h").read_text()
    assert "In N m." in header and "scale is frozen at 0.5." in header
    assert re.search(r"state_v .*\['v'\]\n.*state_q .*\['q'\]\n.*result_tau .*\['tau'\]", header)


def test_users_text_never_becomes_code(stem):
    text = "*/ oops /* ??/\n\\\n#error\r\x00 é \ud800"

    def function(double, NAN, é, result, law, x):
        return {text: double + NAN + é + result + law + x[text]}

    args = [*randn(5, 1), {text: randn(1)}]
    rbd.export_c(function, args, stem, derivatives=True, comment=text)
    (got,) = Exported(stem, language="c++")(tree_leaves(args), [(1,)])
    assert_matches(got, sum(tree_leaves(args)))


def history():
    return lambda past, now: torch.cat([past[1:], now[None]]), randn(25, 45), randn(45)


def test_a_rounded_integer_is_nan(stem):
    rbd.export_c(lambda k, x: (k + 1, x), [torch.zeros(2).long(), torch.zeros(1)], stem)
    ticks, _ = Exported(stem)([torch.tensor([2**24 - 2, 2**24]), torch.zeros(1)], [(2,), (1,)])
    assert ticks[0] == 2**24 - 1 and ticks[1].isnan()


@pytest.mark.parametrize("optimise", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("case", [everything, history])
def test_it_keeps_to_its_stack_and_needs_only_math(stem, case, compiler, optimise):
    function, *args = case()
    rbd.export_c(function, args, stem)
    compiled = stem.with_suffix(".o")
    words = optimise, "-fstack-usage", "-c", stem.with_suffix(".c"), "-o", compiled
    compile_with(compiler, *words)
    # A part is called by the function itself, or by one other part.
    frames = re.findall(r"\t(\d+)\tstatic", stem.with_suffix(".su").read_text())
    stated = re.search(r"LAW_STACK_BYTES (\d+)", stem.with_suffix(".h").read_text())[1]
    assert 0 < sum(sorted(map(int, frames))[-3:]) <= int(stated)

    listed = subprocess.run(["nm", compiled], capture_output=True, text=True, check=True).stdout
    symbols = [line.split()[-2:] for line in listed.splitlines()]
    assert [name for kind, name in symbols if kind not in "rtU"] == ["law"]
    allowed = "sin|cos|sincos|sqrt|expm1|floor|trunc|memset|memcpy|memmove|__stack_chk_fail"
    assert all(re.fullmatch(allowed, name) for kind, name in symbols if kind == "U")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"function": 3}, "takes a function"),
        ({"example_args": randn(2)}, "expected a tuple"),
        ({"example_args": [1.0]}, "has no tensor"),
        ({"example_args": [randn(2), torch.ones(2)]}, "mixes dtypes"),
        ({"example_args": [randn(2).half()]}, "float16"),
        ({"derivatives": [1]}, r"which are \[0\]"),
        ({"derivatives": True, "function": torch.argmax}, "no result is real"),
        ({"function": lambda x: x if x[0] > 0 else -x}, "torch.where"),
        *(({"path": x}, "cannot name") for x in ("go-2", "2go", "sin", "class", "a.b", "main")),
    ],
)
def test_bad_input_writes_nothing(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rbd.Error, match=message):
        rbd.export_c(**{"function": torch.sin, "example_args": [randn(2)], "path": "law"} | change)
    assert not list(tmp_path.iterdir())


def test_a_model_of_many_environments_is_refused(stem):
    model = rbd.load(ARM)
    many = model.replace(mass=model.mass.expand(4, -1))
    with pytest.raises(rbd.Error, match="per-environment mass"):
        rbd.export_c(rbd.crba, (many, model.neutral()), stem)


def test_the_size_limits_hold(stem, monkeypatch):
    def long(x):
        return rbd.scan(lambda c, _: (c.sin(), None), x, None, 600_000)[0]

    with pytest.raises(rbd.Error, match="bytes of stack"):
        rbd.export_c(lambda x: long(x).sum(), [randn(2)], stem, derivatives=True)
    monkeypatch.setattr(export, "MAX_FROZEN_NUMBERS", 99)
    table = randn(100)
    with pytest.raises(rbd.Error, match="captures 100 numbers"):
        rbd.export_c(lambda x: table[x.long()], [randn(2)], stem)


def test_a_users_own_file_is_kept(stem):
    stem.parent.mkdir()
    stem.with_suffix(".c").write_text("int mine;")
    with pytest.raises(rbd.Error, match="did not write it"):
        rbd.export_c(torch.sin, [randn(2)], stem)
    assert [x.read_text() for x in stem.parent.iterdir()] == ["int mine;"]
