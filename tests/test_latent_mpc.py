import torch

from trusted_imagination.victims.loading import VICTIMS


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
