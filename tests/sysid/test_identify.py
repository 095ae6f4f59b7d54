import pickle

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import torchrbd as rbd
from torchrbd import sysid
from torchrbd.errors import ArgumentError

from support.logs import measured, scattered_log, waves
from support.robots import ARM, BRANCHED, CONVENTIONS, GEARED, load_in, paper_robot

pytestmark = pytest.mark.filterwarnings("error::torchrbd.errors.IdentificationWarning")


def spoiled(model):
    factors = 0.7 + 0.6 * torch.rand(len(model.mass), dtype=torch.float64)
    return model.replace(
        mass=model.mass * factors,
        com=model.com + 0.02 * torch.randn_like(model.com),
        inertia=model.inertia * factors.flip(0)[:, None, None],
        damping=0.5 * model.damping,
        friction=0 * model.friction,
    )


def assert_predicts(result, source, truth, **options):
    *state, tau = scattered_log(source, truth, 20, **options)
    assert (sysid.predict_torque(result.model, *state) - tau).abs().max() < 1e-4


def assert_physical(model, links):
    least, middle, most = torch.linalg.eigvalsh(model.inertia[links]).T
    assert (model.mass[links] > 0).all() and (least > 0).all() and (least + middle > most).all()


def test_exact_torques_give_back_the_joint_parameters(backend):
    truth = rbd.load(ARM)
    q, v, a, tau = scattered_log(ARM, truth)
    offset = torch.tensor([0.3, -0.2], dtype=torch.float64)
    result = sysid.identify(spoiled(truth), q, v, a, tau + offset)
    torch.testing.assert_close(result.offset, offset, atol=1e-6, rtol=0)
    torch.testing.assert_close(result.model.damping, truth.damping, atol=1e-6, rtol=0)
    torch.testing.assert_close(result.model.friction, truth.friction, atol=1e-6, rtol=0)
    assert result.residuals.abs().max() < 1e-5
    restored = pickle.loads(pickle.dumps(result.model))
    assert torch.equal(sysid.torque_offset(restored), result.offset)


@pytest.mark.parametrize("source", [BRANCHED, GEARED], ids=["fixed link", "mimics"])
def test_trees_predict_unseen_motion(source):
    truth = rbd.load(source)
    result = sysid.identify(spoiled(truth), *scattered_log(source, truth))
    assert_predicts(result, source, truth)
    assert_physical(result.model, slice(1, None))


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_floating_base_in_every_convention(convention):
    truth = load_in(convention, ARM, floating_base=True)
    result = sysid.identify(spoiled(truth), *scattered_log(ARM, truth, 80, add_base=True))
    assert_predicts(result, ARM, truth, add_base=True)
    assert not result.model.armature[:6].any() and not result.offset[:6].any()


def test_a_ball_joint_has_one_armature_and_no_offset():
    import mujoco

    text = """<mujoco><worldbody><body><joint name="ball" type="ball" armature="{}"/>
        <geom size="0.1" pos="0.1 0.2 0"/></body></worldbody></mujoco>"""
    engine, model = mujoco.MjModel.from_xml_string(text.format(0.3)), rbd.load(text.format(0))
    q = model.sample(30, dtype=torch.float64).numpy()
    v, a, tau = np.random.default_rng(0).normal(size=(3, 30, 3))
    data = mujoco.MjData(engine)
    for k in range(30):
        data.qpos, data.qvel, data.qacc = q[k], v[k], a[k]
        mujoco.mj_inverse(engine, data)
        tau[k] = data.qfrc_inverse
    result = sysid.identify(model, q, v, a, tau, ["armature", "offset"])
    assert len(result.estimates) == 1 and isinstance(result.residuals, np.ndarray)
    np.testing.assert_allclose(result.model.armature, 0.3, rtol=1e-6)


@pytest.mark.parametrize("name", ["mass", "com", "inertia", "damping", "friction"])
def test_only_what_is_asked_for_changes(name):
    truth = rbd.load(ARM)
    start = truth.replace(**{name: getattr(spoiled(truth), name)})
    result = sysid.identify(start, *scattered_log(ARM, truth), fit=[name])
    assert_predicts(result, ARM, truth)
    for other in {"mass", "com", "inertia", "armature", "damping", "friction"} - {name}:
        assert torch.equal(getattr(result.model, other), getattr(truth, other))
        assert not result.standard_errors[other].any()


def test_a_payload_on_a_massless_frame():
    bare = rbd.load("arm7")
    text = rbd.robots.path("arm7").read_text()
    inertia = '<inertia ixx="0.02" iyy="0.03" izz="0.04" ixy="0.001" ixz="0" iyz="0"/>'
    payload = f'<inertial><origin xyz="0.05 0 0.2"/><mass value="3"/>{inertia}</inertial>'
    text = text.replace('<link name="tool"/>', f'<link name="tool">{payload}</link>')
    truth = rbd.load(text)
    result = sysid.identify(bare, *scattered_log(text, truth), links=["tool"])
    assert {each.owner for each in result.estimates} == {"tool"} and result.rank == 10
    for name in ("mass", "com", "inertia"):
        torch.testing.assert_close(getattr(result.model, name), getattr(truth, name))
        assert result.determined[name][-1].all()


def test_what_the_data_cannot_see_is_flagged_and_kept():
    path, _ = paper_robot("xarm7")
    truth = rbd.load(path)
    start = spoiled(truth).replace(damping=truth.damping, friction=truth.friction)
    result = sysid.identify(start, *scattered_log(path, truth), fit=["mass", "com", "inertia"])
    assert (result.rank, len(result.estimates)) == (43, 70)
    unseen = [each for each in result.estimates if each.status == "unseen"]
    assert ("link1", "com", "z") in [(e.owner, e.parameter, e.component) for e in unseen]
    assert all(each.after == each.before for each in unseen)
    assert not result.determined["mass"][truth.link_names.index("link1")]
    assert_predicts(result, path, truth)


def test_the_first_mass_of_an_upright_arm_stays_at_the_prior():
    truth = rbd.load("arm7")
    truth = truth.replace(com=truth.com * (torch.arange(9) != 1)[:, None])
    q, v, a, _ = scattered_log(rbd.robots.path("arm7"), truth)
    start = truth.replace(mass=1.2 * truth.mass)
    result = sysid.identify(start, q, v, a, sysid.predict_torque(truth, q, v, a), "mass")
    assert result.estimates[0].status == "unseen" and result.model.mass[1] == start.mass[1]
    assert result.estimates[-1].status == "determined"


def test_a_faintly_seen_mass_is_not_fitted_to_noise():
    path, _ = paper_robot("xarm7")
    truth = rbd.load(path)
    q, v, a, tau = scattered_log(path, truth, 500)
    start = truth.replace(mass=1.2 * truth.mass)
    result = sysid.identify(start, q, v, a, tau * (1 + 0.05 * torch.randn_like(tau)), "mass")
    first = result.estimates[0]
    assert (first.owner, first.status, first.after) == ("link1", "unseen", first.before)


def test_unphysical_torques_leave_a_physical_model():
    model = rbd.load(ARM)
    q, v, a, _ = scattered_log(ARM, model)
    impossible = model.replace(inertia=-model.inertia, damping=-model.damping, armature=[-0.1] * 2)
    result = sysid.identify(model, q, v, a, sysid.predict_torque(impossible, q, v, a))
    assert_physical(result.model, slice(1, None))
    assert result.model.damping.tolist() == [0, 0] and (result.model.armature >= 0).all()


@pytest.mark.parametrize("kind", ["multiplicative", "correlated"])
def test_standard_errors_cover_the_truth(kind):
    truth, rng, time = rbd.load(ARM), np.random.default_rng(0), np.arange(1500) / 100
    state = waves(time, 2)
    tau = measured(ARM, truth, *map(torch.from_numpy, state)).numpy()
    scores = []
    for _ in range(30):
        white = rng.normal(size=tau.shape)
        noise = (
            0.05 * tau * white if kind == "multiplicative" else lfilter([0.03], [1, -0.8], white, 0)
        )
        result = sysid.identify(truth, *state, tau + noise, ["mass", "damping", "friction"])
        scores += [(e.after - e.before) / e.standard_error for e in result.estimates]
    assert np.mean(np.abs(scores) < 1.96) > 0.9
    assert 0.7 < np.std(scores) < 1.15


def test_a_noisy_joint_does_not_spoil_a_quiet_one():
    truth = rbd.load(ARM)
    q, v, a, tau = scattered_log(ARM, truth, 400)
    noise = torch.tensor([3.0, 0.001], dtype=torch.float64)
    start = truth.replace(mass=1.3 * truth.mass)
    result = sysid.identify(start, q, v, a, tau + noise * torch.randn_like(tau), "mass")
    torch.testing.assert_close(result.noise, noise, rtol=0.15, atol=0)
    assert abs(result.model.mass[2] / truth.mass[2] - 1) < 2e-4


def test_samples_at_rest_do_not_bias_friction():
    truth = rbd.load(ARM)
    q, v, a, _ = scattered_log(ARM, truth)
    v[:100], a[:100] = 0.003, 0
    tau = measured(ARM, truth, q, v, a)
    tau[:100] -= truth.friction
    result = sysid.identify(truth, q, v, a, tau, ["friction", "offset"])
    torch.testing.assert_close(result.model.friction, truth.friction)
    with pytest.raises(ArgumentError, match="rest speed to 0"):
        sysid.identify(truth, q[:100], v[:100], a[:100], tau[:100])


def test_adam_finds_the_same_optimum():
    truth = rbd.load(ARM)
    q, v, a, tau = scattered_log(ARM, truth)
    problem = (truth.replace(mass=1.3 * truth.mass), q, v, a, tau + 0.1 * torch.randn_like(tau))
    newton, adam = (sysid.identify(*problem, "mass", method=m) for m in ("gauss-newton", "adam"))
    gap = (adam.model.mass - newton.model.mass).abs()
    assert (gap <= 0.2 * newton.standard_errors["mass"]).all()


def test_leading_dimensions_float32_and_inference_mode():
    truth, shares = rbd.load(ARM), []
    log = [x.float().reshape(4, 50, 2) for x in scattered_log(ARM, truth)]
    with torch.inference_mode():
        start = truth.replace(mass=1.2 * truth.mass)
        result = sysid.identify(start, *log, "mass", progress=shares.append)
    assert result.residuals.shape == (4, 50, 2) and result.residuals.dtype == torch.float32
    torch.testing.assert_close(result.model.mass[1:], truth.mass[1:], rtol=1e-4, atol=0)
    assert shares == sorted(shares) and shares[-1] == 1


def test_doubtful_fits_warn():
    model = rbd.load(ARM)
    q, v, a, tau = scattered_log(ARM, model)
    with pytest.warns(sysid.IdentificationWarning, match="without the model's damping"):
        sysid.identify(model, q, v, a, rbd.rnea(model, q, v, a), "mass")
    with pytest.warns(sysid.IdentificationWarning, match="signs and units"):
        sysid.identify(model, q, v, a, -tau, ["damping", "friction"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fit": ["masses"]}, "'masses'.*'mass'"),
        ({"fit": []}, "nothing to fit"),
        ({"links": ["link9"]}, "'link9'.*'link2'"),
        ({"joints": "elbow"}, "'elbow'"),
        ({"method": "sgd"}, "'gauss-newton'"),
        ({"prior_width": 0}, "prior_width"),
        ({"rest_speed": [1, 2, 3]}, "rest_speed"),
        ({"tau": torch.ones(20, 3)}, r"tau has shape \(20, 3\)"),
        ({"tau": torch.ones(19, 2)}, "numbers of samples differ"),
        ({"v": torch.ones(20, 2).long()}, "v has dtype torch.int64"),
        ({"a": torch.ones(20, 2).index_fill(0, torch.tensor(7), torch.nan)}, r"a\[7, 0\] is nan"),
        (dict.fromkeys(("q", "v", "a", "tau"), torch.ones(3, 2)), "10 samples"),
    ],
)
def test_bad_arguments(change, message):
    arguments = dict.fromkeys(("q", "v", "a", "tau"), torch.ones(20, 2)) | change
    with pytest.raises(ArgumentError, match=message):
        sysid.identify(rbd.load(ARM), **arguments)


def test_a_batch_of_models_is_refused():
    with pytest.raises(ArgumentError, match="one robot's"):
        sysid.identify(rbd.load(ARM).replace(mass=torch.ones(20, 3)), *torch.ones(4, 20, 2))
