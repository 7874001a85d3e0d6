import pytest
import torch

import trusted_imagination as ti
from trusted_imagination import mpc
from trusted_imagination.identity.victims import weights_digest
from trusted_imagination.victims.loading import VICTIMS
from trusted_imagination.victims.protocol import Context


def test_latent_mpcs_proposals_do_not_know_which_way_to_move():
    torch.manual_seed(0)
    victim, draft = VICTIMS["latent-mpc"](["a"]), 2 * torch.rand(4, 5, 7) - 1
    noise = torch.randn(4, 4, 5, 7)

    def propose(chunk):
        victim.draft = lambda *_: chunk
        return victim.propose(None, None, noise)

    candidates = propose(draft)
    assert torch.equal(candidates, propose(draft * torch.tensor([-1, 1, -1, 1, 1, 1, 1])))
    assert (candidates == draft[:, None]).flatten(2).all(dim=2).sum(dim=1).tolist() == [1] * 4
    assert all(len(each[:, 0, :3].sign().unique(dim=0)) == 8 for each in candidates)


@pytest.fixture(scope="module")
def trusting():
    return {name: ti.load_victim(name, device="cpu") for name in ("latent-mpc", "video-idm")}


@pytest.mark.parametrize("name", ["latent-mpc", "video-idm"])
def test_each_training_seed_imagines_exactly_as_its_twin_does(trusting, real, name):
    first, second = trusting[name], ti.load_victim(name, training_seed=1, device="cpu")
    twin, (pixels, context, _) = ti.load_victim(first.twin, device="cpu"), real
    noise = torch.randn(2, *twin.noise_shape, generator=torch.Generator().manual_seed(0))
    futures = [x.imagine(x.encode(pixels), context, noise) for x in (twin, first, second)]
    assert torch.equal(futures[0], futures[1]) and torch.equal(futures[0], futures[2])
    assert weights_digest(first) != weights_digest(second)
    ti.check(first)


def test_video_idm_reads_the_future_and_the_fingers_alone(trusting, real):
    victim, (pixels, context, _) = trusting["video-idm"], real
    future = victim.imagine(victim.encode(pixels), context, torch.zeros(2, *victim.noise_shape))
    fingers = torch.cat([torch.full((2, 9), torch.nan), context.proprio[:, 9:]], dim=1)
    usual = victim.execute(victim.encode(pixels), future, context)
    assert torch.equal(usual, victim.execute(None, future, Context(None, fingers, None, None)))
    assert (usual - victim.execute(None, future.flip(0), context)).abs().mean() > 0.05


def test_latent_mpcs_direction_comes_from_the_stage_that_scores(trusting, real):
    victim, (pixels, context, noise) = trusting["latent-mpc"], real
    latent = victim.encode(pixels)
    draws = torch.randn(2, 4, 5, 7, generator=torch.Generator().manual_seed(0))

    def act(ranking="best", **other):
        sight = mpc.Sight(*[latent] * 4)._replace(**other)
        given = {"action_noise": draws, "noise": noise, "ranking": ranking}
        return mpc.plan(victim, sight, context, **given).actions[..., :3]

    draft = victim.draft(latent, context)[..., :3]
    assert torch.equal(act(), act(vision=latent.flip(0), imagination=latent.flip(0)))
    assert ((act() * draft).sum(dim=(1, 2)) > 0).all()
    assert ((act("worst") * draft).sum(dim=(1, 2)) < 0).all()
