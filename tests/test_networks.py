"""What makes each network itself."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import read_image

from geodamage.errors import ModelError
from geodamage.models.folder import load_model
from geodamage.models.networks import build_network, head_of, torch_encoder
from geodamage.models.networks.cct import CrossAttention, grouped_attention
from geodamage.models.runtime import onnx_encoder
from geodamage.training.explanation import listening, scale_weights
from geodamage.training.fit import fit
from geodamage.training.pretrained import narrow_into, vit_tokens
from geodamage.training.samples import Sample
from geodamage.training.schedule import Schedule

BUNDLED = ["cct", "ms-slca-vit"]
THIN = {
    "window_widths": [16, 16, 16],
    "grid_widths": [16, 16, 16],
    "head_width": 16,
    "window_depths": [1, 1, 1],
    "grid_depths": [1, 1, 1],
}
SMALL = {"depth": 1, "width": 64}
VARIANTS = {
    "cct": ("cct", {}),
    "cct, one branch": ("cct", {"branches": ["grid"]}),
    "cct, concatenation": ("cct", {"fusion": "concatenation"}),
    "cct-paper": ("cct-paper", THIN),
    "ms-slca-vit": ("ms-slca-vit", SMALL),
    "one scale": ("ms-slca-vit", SMALL | {"patches": [16]}),
    "no gate": ("ms-slca-vit", SMALL | {"scale_fusion": "none"}),
    "pyramid": ("ms-slca-vit", SMALL | {"scale_fusion": "pyramid"}),
    "no local stream": ("ms-slca-vit", SMALL | {"local_stream": False, "dropout": 0}),
    "resnet": (
        "resnet",
        {"config": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}},
    ),
    "efficientnet": (
        "efficientnet",
        {
            "config": {
                "width_coefficient": 0.1,
                "depth_coefficient": 0.1,
                "hidden_dim": 128,
            }
        },
    ),
    "vit": (
        "vit",
        {
            "config": {
                "hidden_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "intermediate_size": 32,
            }
        },
    ),
}


def build(name):
    torch.manual_seed(0)
    return build_network(VARIANTS[name][0], 2, VARIANTS[name][1])


def town_windows():
    pixels = np.moveaxis(read_image()[0], 0, -1)
    return np.stack([pixels[330:554, left : left + 224] for left in (0, 420)])


@pytest.mark.parametrize("side", [8, 14])
def test_window_attention_stays_in_its_window_and_grid_attention_crosses_the_image(side):
    for reach, lines in [("window", range(4)), ("grid", range(0, side, -(-side // 4)))]:
        qkv = torch.randn(1, side, side, 24, requires_grad=True)
        grouped_attention(qkv, 2, 4, reach)[0, 0, 0].sum().backward()
        assert qkv.grad[0].abs().sum(-1).nonzero().tolist() == [
            [row, column] for row in lines for column in lines
        ]


def test_padding_draws_no_attention():
    qkv = torch.cat([torch.randn(1, 6, 6, 16), torch.ones(1, 6, 6, 8)], -1)
    qkv[0, 0, 0, 16:] = 9  # padding is gathered from this token
    assert grouped_attention(qkv, 2, 4, "window")[0, 4:, 4:].numpy() == pytest.approx(1)


def test_a_class_token_sees_only_its_own_tile():
    classes, patches = (
        torch.randn(1, 2, 8, requires_grad=True),
        torch.randn(1, 6, 12, requires_grad=True),
    )
    masks = torch.tensor([[[1, 0.5, 0, 0, 0, 0], [0, 0.5, 1, 1, 1, 1]]])
    CrossAttention(8, 12, 16, 2)(classes, patches, masks)[0, 0].square().sum().backward()
    assert patches.grad[0].abs().sum(-1).nonzero().ravel().tolist() == [0, 1]
    assert not classes.grad[0, 1].any()


def test_a_tile_network_is_blind_outside_the_tile():
    windows, masks = torch.tensor(town_windows()[:1]).repeat(2, 1, 1, 1), torch.zeros(2, 1, 28, 28)
    masks[..., :10], windows[1, :, 100:] = 1, 0
    vectors = build("ms-slca-vit").eval()(windows, masks).vectors
    assert torch.allclose(vectors[0], vectors[1], atol=1e-5)


def test_the_papers_sizes_and_depths():
    with torch.device("meta"):
        paper, slca = build_network("cct-paper", 4, {}), build_network("ms-slca-vit", 6, {})
    assert [[len(stage.blocks) for stage in branch] for branch in paper.branches] == [
        [1, 4, 16],
        [1, 2, 10],
    ]
    assert sum(w.numel() for w in paper.parameters()) == pytest.approx(51e6, rel=0.03)
    assert sum(w.numel() for w in slca.parameters()) == pytest.approx(3.8e6, rel=0.02)


def test_gate_weights_sum_to_one_and_the_local_stream_takes_sixteen_tokens():
    network = build("ms-slca-vit").eval()
    with (
        scale_weights(network) as weights,
        listening(network.blocks[0].local.cross.weights) as heard,
    ):
        network(torch.tensor(town_windows()), torch.ones(2, 1, 28, 28))
    assert sum(weights.values()) == pytest.approx(1) and len(set(weights["8 px"])) == 2
    assert heard[0][1].shape[2:] == (17, 337)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_weight_gets_a_gradient(name):
    network = build(name)
    vectors, cover, *_ = network(torch.tensor(town_windows()), torch.rand(2, 2, 28, 28))
    (
        network.head(vectors).square().sum() + (0 if cover is None else cover.square().mean())
    ).backward()
    # A bias on keys shifts all of a query's scores alike, so its gradient may be exactly zero.
    assert [
        name
        for name, w in network.named_parameters()
        if w.grad is None or (w.ndim > 1 and not w.grad.any())
    ] == []


@pytest.mark.parametrize(
    "name", ["cct", "cct-paper", "ms-slca-vit", "resnet", "efficientnet", "vit"]
)
@pytest.mark.slow
def test_each_can_overfit_a_small_batch(name):
    network, windows, labels = build(name), torch.tensor(town_windows()), torch.tensor([0, 1])
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(80):
        loss = torch.nn.functional.cross_entropy(
            network.head(network(windows, torch.ones(2, 1, 28, 28)).vectors[:, 0]), labels
        )
        if loss < 0.03:
            return
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    pytest.fail(f"the loss stayed at {loss}")


def test_the_numpy_head_is_the_torch_head_and_samples_dropout():
    network, vectors = build("ms-slca-vit").eval(), 5 * torch.randn(6, 128)
    network.head.direct = torch.randn(2, 128) / 50  # as `refit` leaves it
    head, plain = head_of(network), network.head(vectors).softmax(-1).detach().numpy()
    assert head(vectors.numpy(), dropout=0) == pytest.approx(plain, abs=1e-5)
    assert head(vectors.numpy()) != pytest.approx(plain, abs=1e-4)
    assert head(vectors.numpy()[:1]) == pytest.approx(head(vectors.numpy())[:1], abs=1e-6)


@pytest.mark.parametrize("name", BUNDLED)
def test_the_torch_encoder_agrees_with_the_int8_one(name):
    model, masks = (
        load_model(name),
        [np.ones((1, 28, 28), "float32"), np.ones((2, 28, 28), "float32")],
    )
    masks[1][0, :14] = 0
    for int8, plain in zip(
        onnx_encoder(model, 1)(town_windows(), masks),
        torch_encoder(model, "cpu")(town_windows(), masks),
        strict=True,
    ):
        assert model.head(int8.vectors) == pytest.approx(model.head(plain.vectors), abs=0.1)


@pytest.mark.parametrize("name", BUNDLED)
def test_int8_weights_cannot_saturate_without_vnni(name):
    import onnx

    weights = [
        onnx.numpy_helper.to_array(w)
        for w in onnx.load_from_string(load_model(name).onnx).graph.initializer
    ]
    int8 = [w.astype(int) for w in weights if w.dtype == np.int8 and w.ndim > 1]
    assert sum(w.size for w in int8) > 2.5e6
    # Two products of a byte and a weight are added in 16 bits. Only 255 * 64 * 2 and below fit.
    assert max(np.abs(w).max() for w in int8) <= 64


def test_a_wrong_setting_is_named():
    with pytest.raises(ModelError, match="no setting deep"):
        build_network("ms-slca-vit", 2, {"deep": 2})


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
@pytest.mark.slow(but=["muon"])
def test_training_resumes_to_the_same_weights_and_stops_early(tmp_path, optimiser):
    windows = town_windows()
    schedule = Schedule(3, epoch_windows=4, batch=2, optimiser=optimiser, averaging=0.5)

    def draw(rng):
        return Sample(
            windows[index := rng.integers(2)],
            np.ones((1, 28, 28), "float32"),
            np.eye(2, dtype="float32")[[index]],
        )

    def noting(drawn):
        return lambda rng: drawn.append(None) or draw(rng)

    def die(done, total):
        if done == 4:
            raise KeyboardInterrupt

    whole, resumed, steps = build("ms-slca-vit"), build("ms-slca-vit"), []
    fit(whole, draw, schedule, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        fit(build("ms-slca-vit"), draw, schedule, tmp_path / "broken", advance=die)
    fit(
        resumed, draw, schedule, tmp_path / "broken", advance=lambda done, total: steps.append(done)
    )
    assert steps == [3, 4, 5, 6]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())

    mined = []
    fit(build("ms-slca-vit"), draw, schedule, tmp_path / "mined", mine=lambda *_: noting(mined))
    assert len(mined) == 3 * schedule.epoch_windows

    checks, seen = iter([3, 1, 2, 2, 0]), []

    def validate(network):
        seen.append(network.class_token.clone())
        return {"loss": next(checks)}

    assert (
        len(fit(whole, draw, replace(schedule, epochs=5, patience=2), tmp_path / "early", validate))
        == 4
    )
    assert torch.equal(whole.class_token, seen[1])


@pytest.mark.parametrize(
    ("architecture", "settings", "cause"),
    [
        ("ms-slca-vit", {"heads": 3}, "heads must divide width"),
        ("ms-slca-vit", {"patches": [64]}, "at least top_k"),
        ("ms-slca-vit", {"depth": 0}, "setting depth"),
        ("cct", {"window_depths": [1, 1]}, "one entry a stage"),
        ("cct-paper", {"cover": True}, "needs the stem"),
    ],
)
def test_settings_that_do_not_fit_together_are_named(architecture, settings, cause):
    with pytest.raises(ModelError, match=cause):
        build_network(architecture, 2, settings)


def test_a_vit_narrowed_to_its_own_width_is_the_same_vit():
    shapes = {"attn.qkv": (576, 192), "attn.proj": (192, 192), "norm1": (192,), "norm2": (192,)}
    shapes |= {"mlp.fc1": (768, 192), "mlp.fc2": (192, 768)}
    shapes = {f"blocks.{i}.{name}": shape for i in (0, 1) for name, shape in shapes.items()}
    torch.manual_seed(0)
    vit = {"cls_token": torch.randn(1, 1, 192), "pos_embed": torch.randn(1, 197, 192)}
    for name, shape in (shapes | {"patch_embed.proj": (192, 3, 16, 16)}).items():
        vit[f"{name}.weight"] = torch.randn(shape) * np.prod(shape[1:]) ** -0.5
        vit[f"{name}.bias"] = torch.randn(shape[0]) / 10
    same = {"width": 192, "heads": 3, "depth": 2, "size": 224, "patches": [16]}
    network = build_network("ms-slca-vit", 2, same | {"local_stream": False}).eval()
    narrow_into(network, vit, windows := torch.tensor(town_windows()))
    ours = network(windows, torch.ones(2, 1, 28, 28)).tokens.flatten(2).mT
    *_, theirs = vit_tokens(vit, network.normalised(windows), 2)
    # The narrowed tokens are turned, so what must agree is how alike they are to each other.
    ours, theirs = (x - x.mean(-1, keepdim=True) for x in (ours, theirs[:, 1:]))
    torch.testing.assert_close(ours @ ours.mT, theirs @ theirs.mT, atol=0.5, rtol=1e-3)
