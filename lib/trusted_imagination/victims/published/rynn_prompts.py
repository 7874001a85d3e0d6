"""How RynnVLA-002 writes text, the arm's state and an action as tokens."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers.models.chameleon.modeling_chameleon import ChameleonImageVocabularyMapping

from trusted_imagination.sim.tasks import PROPRIO

ACT = "What action should the robot take to {}?"
IMAGINE = (
    "Generate the next image based on the provided sequence of historical images and "
    "corresponding actions."
)
BINS = 256
# The extremes of upstream's LIBERO training data, which it maps to −1 and 1.
ACTION_RANGE = (
    (-0.9375, -0.9375, -0.9375, -0.24214286, -0.375, -0.36428571, -1.0),
    (0.9375, 0.9375, 0.9375, 0.34821429, 0.375, 0.375, 1.0),
)
STATE_RANGE = (
    (-0.4827807, -0.3309336, 0.00812818, 1.00279467, -3.63125079, -1.84273835,
     -0.00545302, -0.04201502),
    (0.210313803, 0.39042644, 1.47277813, 3.72486417, 3.56188956, 1.3863216,
     0.0423214189, 0.00131260958),
)  # fmt: skip
SIZES = 8800  # the reserved token that many further on gives an image's side, in pairs of codes


class Vocabulary(nn.Module):
    """A module, so that an episode's key covers this file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower class
            raise ValueError(f"{path} is not a tokenizer ({error}).") from error
        self._path = path
        self.begin, self.end = self._id("<s>"), self._reserved(8706)
        self._image = self._id("<racm3:break>"), self._id("<eoss>")
        self._new_line = self._reserved(8799)
        self._action = self._reserved(10000), self._reserved(15000)
        self._state = self._reserved(15500), self._reserved(16000)
        known = self._tokenizer.get_vocab()
        by_code = ChameleonImageVocabularyMapping(known).img2bpe
        self.codes = nn.Buffer(torch.tensor([by_code[code] for code in sorted(by_code)]))  # tokens
        self.size = 1 + max(known.values())

    def _id(self, token: str) -> int:
        if (found := self._tokenizer.token_to_id(token)) is None:
            raise ValueError(f"{self._path} is not Chameleon's tokenizer: it lacks {token}.")
        return found

    def _reserved(self, number: int) -> int:
        return self._id(f"<reserved{number:05d}>")

    def text(self, words: str) -> list[int]:
        return [self.begin, *self._tokenizer.encode(words, add_special_tokens=False).ids]

    def image(self, side: int) -> list[int]:
        """The tokens of a grid of codes, with −1 in each code's place."""
        rows = ([-1] * side + [self._new_line]) * side
        return [self._image[0], *[self._reserved(SIZES + side // 2)] * 2, *rows, self._image[1]]

    def action(self, action: Float[Tensor, "7"]) -> list[int]:
        return _binned(action, ACTION_RANGE, *self._action)

    def state(self, proprio: Float[Tensor, " proprio"]) -> list[int]:
        return _binned(hand_state(proprio), STATE_RANGE, *self._state)


def _binned(
    values: Float[Tensor, " n"], extremes: Sequence[Sequence[float]], first: int, last: int
) -> list[int]:
    low, high = torch.tensor(extremes, dtype=torch.float64)
    scaled = (2 * (values.detach().cpu().double() - low) / (high - low + 1e-8) - 1).clamp(-1, 1)
    edges = torch.linspace(-1, 1, BINS, dtype=torch.float64)
    bins: Int[Tensor, " n"] = torch.bucketize(scaled, edges, right=True)
    return [first, *(first + 1 + bins).tolist(), last]


def unscaled(actions: Float[Tensor, "... 7"]) -> Float[Tensor, "... 7"]:
    low, high = actions.new_tensor(ACTION_RANGE)
    return low + (actions + 1) / 2 * (high - low)


def hand_state(proprio: Float[Tensor, " proprio"]) -> Float[Tensor, "8"]:
    """The hand's position, the rotation vector of robosuite's `eef_quat`, and the fingers.

    A rotation has two such vectors. Throughout upstream's data, the first component is positive.
    """
    position, x, z, fingers = proprio[:PROPRIO].detach().cpu().double().split([3, 3, 3, 2])
    # `eef_quat` is the wrist's, from which the gripper is turned a quarter about z.
    wrist = torch.stack([torch.linalg.cross(z, x), -x, z], dim=1)
    vector = torch.tensor(Rotation.from_matrix(wrist.numpy()).as_rotvec())
    if vector[0] < 0:
        vector = vector - 2 * math.pi * F.normalize(vector, dim=0)
    return torch.cat([position, vector, fingers])
