"""Victims whose answers can be worked out by hand, and a SigLIP that needs no download."""

import numpy as np
import torch

from trusted_imagination.experiments.batches import Observation
from trusted_imagination.sim.tasks import TASKS, instruction
from trusted_imagination.victims.protocol import Victim

SIDE = 4


class Mirror(Victim):
    """Its latent is the centred image, one token a pixel. It imagines that nothing will move.

    The instruction "brighter" lifts its future by 0.2. It has no optional ability.
    """

    name, image_size, noise_shape = "mirror", SIDE, (2, 2 * SIDE * SIDE, 3)

    def __init__(self, jitter=0.0):
        super().__init__()
        self.register_buffer("jitter", torch.tensor(jitter))
        self.largest_batch = 0

    def embed(self, instruction):
        return torch.tensor(0.2 if instruction == "brighter" else 0.0)

    def encode(self, pixels):
        self.largest_batch = max(self.largest_batch, len(pixels))
        return pixels.movedim(2, -1).flatten(1, 3) - 0.5

    def imagine(self, latent, context, noise):
        return latent[:, None] + context.instruction.view(-1, 1, 1, 1) + self.jitter * noise


class Able(Mirror):
    """With every ability. Its velocity is the future itself, and its actions read the future."""

    name = "able"

    def velocity(self, future, latent, context, level):
        return future

    def noised(self, future, latent, noise, level):
        return (1 - level) * future + level * noise

    def decode(self, latent):
        return (latent + 0.5).view(-1, 2, SIDE, SIDE, 3).movedim(-1, 2).clamp(0, 1)

    def execute(self, latent, imagined, context):
        return imagined.flatten(1)[:, :35].view(-1, 5, 7)


class Discrete(Mirror):
    """It imagines rounded values of the first camera, and acts on the second."""

    name, straight_through = "discrete", True

    def imagine(self, latent, context, noise):
        values = super().imagine(latent, context, noise)[:, :, : SIDE * SIDE]
        codes = ((values.detach() + 0.5) * 15).round() / 15 - 0.5  # grey levels lie off its edges
        return codes + (values - values.detach()) if self.straight_through else codes

    def execute(self, latent, imagined, context):
        return latent[:, SIDE * SIDE :].flatten(1)[:, :35].view(-1, 5, 7)


def observation(task, start, pixels):
    pixels = np.broadcast_to(pixels, (1, 2, SIDE, SIDE, 3)).astype(np.uint8)
    return Observation(task, start, pixels, np.zeros(11), np.zeros((5, 7)), instruction(task))


def scenes(tasks=(0, 3), starts=3):
    """Each task has its own pattern, well inside the pixel range, and each start varies it."""
    shape = (1, 2, SIDE, SIDE, 3)
    return [
        observation(
            task,
            start,
            np.random.default_rng(task).integers(70, 180, shape)
            + np.random.default_rng([task, start]).integers(-5, 6, shape),
        )
        for task in tasks
        for start in range(starts)
    ]


def tiny_siglip(folder):
    """Save a random SigLIP of a few kilobytes, with its tokenizer and image processor."""
    import tokenizers
    import transformers

    words = sorted({word for task in range(len(TASKS)) for word in instruction(task).split()})
    vocabulary = {word: index for index, word in enumerate(["<pad>", "<unk>", *words])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>")
    size = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = {"vocab_size": len(vocabulary), "bos_token_id": None, "eos_token_id": None}
    config = transformers.SiglipConfig(
        text_config=size | text | {"max_position_embeddings": 32, "pad_token_id": 0},
        vision_config=size | {"image_size": 32, "patch_size": 16},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.SiglipModel(config)
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    return folder
