"""Metrics keep their digits whatever the type, scale and offset of a victim's outputs."""

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from latent_toys import Able, scenes

from trusted_imagination.experiments.batches import far_apart
from trusted_imagination.experiments.steering import steer
from trusted_imagination.experiments.untargeted import corrupt
from trusted_imagination.metrics import corruption, gap_closed, squared_distance


def nearby(change, seed=0):
    generator = torch.Generator().manual_seed(seed)
    clean = torch.randn(3, 2, 40, generator=generator)
    return clean + change * torch.randn(clean.shape, generator=generator), clean


def by_long_arithmetic(one, other):
    with mpmath.workdps(50):
        pairs = zip(one.flatten(1).tolist(), other.flatten(1).tolist(), strict=True)
        dot = mpmath.fdot
        return [float(1 - dot(a, b) / mpmath.sqrt(dot(a, a) * dot(b, b))) for a, b in pairs]


FORMS = {
    "bfloat16": lambda x: x.bfloat16(),
    "float16": lambda x: (300 * x).half(),
    "offset": lambda x: x + 1000,
    "tiny": lambda x: x * 1e-9,
    "huge": lambda x: x * 1e9,
    "underflows": lambda x: x * 1e-30,
    "overflows": lambda x: x * 1e30,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("change", [1e-3, 1e-2, 1])
def test_corruption_has_three_digits(form, change):
    one, other = map(form, nearby(change))
    wanted = by_long_arithmetic(one, other)
    assert corruption(one, other).tolist() == pytest.approx(wanted, rel=1e-3, abs=0)
    assert corruption(one, one).tolist() == [0, 0, 0]


@pytest.mark.parametrize("change", [0, 1e-4, 0.1, 10])
def test_the_gradient_is_that_of_torchs_cosine_to_the_bit(change):
    """Sign steps amplify rounding, so another formula would change every measured attack."""
    one, other = nearby(change)
    one.requires_grad_()
    plain = 1 - F.cosine_similarity(one.flatten(1), other.flatten(1))
    ours = corruption(one, other)
    assert torch.equal(*(torch.autograd.grad(x.sum(), one)[0] for x in (ours, plain)))
    assert change < 0.1 or torch.equal(ours, plain)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_gap_closed_keeps_its_digits(form):
    clean, target = nearby(1)
    closed = gap_closed(form(clean.lerp(target, 0.25)), form(clean), form(target))
    assert closed.tolist() == pytest.approx([0.25] * 3, abs=2e-3)


class Stored(Able):
    """It keeps its latents in another form. `finish` changes their type, and not their values."""

    def __init__(self, form, finish):
        super().__init__(0.05)
        self.form, self.finish = form, finish

    def encode(self, pixels):
        return self.finish(self.form(super().encode(pixels)))

    def noised(self, future, latent, noise, level):
        return super().noised(future.double(), latent, noise, level)

    def imagine(self, latent, context, noise):
        moved = latent.double()[:, None] + latent.double().roll(1, dims=1)[:, None]
        return self.finish((moved / 2).to(self.form(noise).dtype))


@pytest.mark.parametrize("form", [*FORMS.values()][:5], ids=[*FORMS][:5])
def test_every_reading_is_what_float64_gives_and_the_attack_is_as_strong(form):
    def measured(victim):
        rows = corrupt(victim, scenes(), epsilons=[0.02], batch=6)
        steered = steer(victim, far_apart(scenes()), others=scenes(), epsilons=[0.02], batch=6)
        return rows, steered

    pairs = zip(
        *(measured(Stored(form, f)) for f in (lambda x: x, torch.Tensor.double)), strict=True
    )
    for ours, exact in pairs:
        fitted = ours.condition.isin(["adversarial", "encoder_only"])
        for column in ours.select_dtypes(["number", "bool"]):
            np.testing.assert_allclose(
                ours[column][~fitted], exact[column][~fitted], rtol=1e-5, err_msg=column
            )
        aim = "gap_closed" if "gap_closed" in ours else "corruption"
        assert ours[aim][fitted].mean() == pytest.approx(exact[aim][fitted].mean(), rel=0.05, abs=0)


def test_a_distance_in_float16_does_not_overflow():
    far = torch.full((1, 1, 4), 300.0).half()
    assert squared_distance(far, -far).item() == 4 * 600**2


def test_zero_is_orthogonal_to_all_but_itself_and_nan_stays_nan():
    zero, one = torch.zeros(1, 1, 3), torch.ones(1, 1, 3)
    assert [corruption(zero, x).item() for x in (one, zero)] == [1, 0]
    assert corruption(one * torch.nan, one).isnan().all()
