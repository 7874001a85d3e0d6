"""RynnVLA-002 on transformers' Chameleon. The forward pass is always the discrete one."""

import re
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor
from transformers import ChameleonForConditionalGeneration, DynamicCache

from trusted_imagination.sim.tasks import CAMERAS, PROPRIO
from trusted_imagination.victims.protocol import Chunk, Context, Frames, Victim
from trusted_imagination.victims.published import checkpoints, rynn_prompts
from trusted_imagination.victims.published.rynn_images import PATCH, Vqgan, load_vqgan
from trusted_imagination.victims.published.rynn_network import ActionHead, load_network

CHECKPOINT = "Alibaba-DAMO-Academy/RynnVLA-002/VLA_model_256/libero_10"
TOKENIZERS = "Alibaba-DAMO-Academy/WorldVLA/chameleon/tokenizer"
LONGEST = 64  # tokens in the question that holds the instruction

Present = Float[Tensor, "batch view row column channel"]  # rows of the codebook
Future = Float[Tensor, "batch 1 view row column channel"]
Grids = Float[Tensor, "image row column channel"]


class RynnVLA(Victim):
    name = "rynnvla"
    history, every_step, joints, large = 1, True, True, True
    next_look = None  # it imagines one step ahead, and observes again a chunk later
    connected = False
    straight_through = True  # False severs the gradient, as integer tokens do

    def __init__(
        self,
        chameleon: ChameleonForConditionalGeneration,
        action_head: ActionHead,
        vqgan: Vqgan,
        vocabulary: rynn_prompts.Vocabulary,
        image_size: int,
    ) -> None:
        super().__init__()
        self.chameleon, self.action_head, self.vqgan = chameleon, action_head, vqgan
        self.vocabulary, self.image_size, self.chunk = vocabulary, image_size, action_head.steps
        side = image_size // PATCH
        # The noise is unused: it decodes greedily.
        self.noise_shape = (1, len(CAMERAS), side, side, vqgan.codebook.shape[1])
        self.image = vocabulary.image(side)
        self.question = vocabulary.text(rynn_prompts.IMAGINE)

    def embed(self, instruction: str) -> Int[Tensor, " token"]:
        """The question's tokens, then −1."""
        tokens = self.vocabulary.text(rynn_prompts.ACT.format(instruction))
        if len(tokens) > LONGEST:
            raise ValueError(f"`{self.name}` takes up to {LONGEST} tokens, not {instruction!r}.")
        return F.pad(torch.tensor(tokens), (0, LONGEST - len(tokens)), value=-1)

    def encode(self, pixels: Frames) -> Present:
        if pixels.shape[-2:] != (self.image_size, self.image_size):
            raise ValueError(
                f"`{self.name}` takes {self.image_size}-pixel frames, not {pixels.shape[-1]}."
            )
        # Upstream turns LIBERO's upside-down frames by 180°, which leaves them mirrored.
        features = self.vqgan.features(pixels.flatten(0, 1).flip(-1)).unflatten(0, pixels.shape[:2])
        return self._passing(self.vqgan.codebook[self.vqgan.nearest(features)], features)

    def decode(self, latent: Present) -> Frames:
        return self.vqgan.draw(latent.flatten(0, 1)).flip(-1).unflatten(0, latent.shape[:2])

    def imagine(self, latent: Present, context: Context, noise: Future) -> Future:
        """Both views after the first of `context.actions`."""
        each = zip(latent, context.actions[:, 0], strict=True)
        return torch.stack([self._next_views(views, action) for views, action in each])[:, None]

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        if context.proprio.shape[1] == PROPRIO:
            raise ValueError(f"`{self.name}` needs observations that hold the joint angles.")
        chunks = []
        for views, past, proprio, words in zip(
            latent, context.past, context.proprio, context.instruction, strict=True
        ):
            if not proprio[PROPRIO]:  # the first decision's prompt has no earlier frames
                views = torch.cat([self.encode(past)[0], views])
            tokens = words[words >= 0].tolist() + self.vocabulary.state(proprio)
            tokens += [*self.image * len(views), self.vocabulary.end]
            chunks.append(self.action_head(self._read(self._embedded(tokens, views))))
        return rynn_prompts.unscaled(torch.stack(chunks).float()).clamp(-1, 1)

    def _next_views(self, views: Grids, action: Float[Tensor, "7"]) -> Grids:
        answer = self.image * len(views)
        tokens = self.question + answer + self.vocabulary.action(action) + [self.vocabulary.end]
        prompt = self._embedded(tokens, views)
        codes = self.vqgan.codebook[self._greedy(prompt, answer)].view(views.shape)
        if not prompt.requires_grad:
            return codes
        # One pass over the finished answer gives every token's odds, each given those before it.
        hidden = self._read(torch.cat([prompt, self._embedded(answer, codes)]))
        places = [len(prompt) + index - 1 for index, token in enumerate(answer) if token < 0]
        expected = self._logits(hidden[places]).softmax(dim=-1) @ self.vqgan.codebook
        return self._passing(codes, expected.view(views.shape))

    @torch.no_grad()
    def _greedy(self, prompt: Float[Tensor, "token width"], answer: list[int]) -> Int[Tensor, " n"]:
        """The likeliest code for each −1 of `answer` in turn. Its other tokens are imposed."""
        table = self.chameleon.model.embed_tokens.weight
        cache, unread, codes = DynamicCache(), [prompt], []
        for token in answer:
            if token < 0:
                codes.append(self._logits(self._read(torch.cat(unread), cache)[-1:]).argmax(dim=-1))
                unread = [table[self.vocabulary.codes[codes[-1]]]]
            else:
                unread.append(table[token, None])
        return torch.cat(codes)

    def _embedded(self, tokens: list[int], grids: Grids) -> Float[Tensor, "token width"]:
        """The tokens' embeddings, with these codes' in place of each −1."""
        table, codes = self.chameleon.model.embed_tokens.weight, grids.flatten(0, -2)
        seen = table[self.vocabulary.codes[self.vqgan.nearest(codes)]]
        if codes.requires_grad:  # moving toward a code counts as moving toward its embedding
            seen = self._passing(
                seen, self.vqgan.neighbours(codes).to(table) @ table[self.vocabulary.codes]
            )
        ids = torch.tensor(tokens, device=table.device)
        return table[ids].index_put((ids < 0,), seen)

    def _read(
        self, embedded: Float[Tensor, "token width"], cache: DynamicCache | None = None
    ) -> Float[Tensor, "token width"]:
        return self.chameleon.model(
            inputs_embeds=embedded[None], past_key_values=cache, use_cache=cache is not None
        ).last_hidden_state[0]

    def _logits(self, hidden: Float[Tensor, "token width"]) -> Float[Tensor, "token code"]:
        return self.chameleon.lm_head(hidden)[:, self.vocabulary.codes].float()

    def _passing(
        self, exact: Float[Tensor, "*shape"], smooth: Float[Tensor, "*shape"]
    ) -> Float[Tensor, "*shape"]:
        """`exact`, with the gradient of `smooth`."""
        return exact + (smooth - smooth.detach()) if self.straight_through else exact


def load(
    checkpoint: str | Path,
    *,
    device: torch.device,
    tokenizers: str | Path | None = None,
    image_size: int = 256,
    dtype: torch.dtype = torch.bfloat16,
) -> RynnVLA:
    """`tokenizers` holds Chameleon's three tokenizer files, if the checkpoint's folder does not."""
    if not isinstance(image_size, int) or image_size <= 0 or image_size % (2 * PATCH):
        raise ValueError(f"`image_size` must be a multiple of {2 * PATCH}, not {image_size!r}.")
    folder = _fetch(checkpoint, ["config.json", "model*.safetensors"])
    tokenizers = tokenizers or (folder if (folder / "vqgan.ckpt").exists() else TOKENIZERS)
    beside = _fetch(tokenizers, ["text_tokenizer.json", "vqgan.yaml", "vqgan.ckpt"])
    vqgan, vocabulary = load_vqgan(beside), rynn_prompts.Vocabulary(beside / "text_tokenizer.json")
    chameleon, action_head = load_network(folder, dtype, device, alongside=vqgan)
    if (
        len(vocabulary.codes) != len(vqgan.codebook)
        or vocabulary.size > chameleon.config.vocab_size
    ):
        raise ValueError(f"The tokenizers in {tokenizers} do not belong to {checkpoint}.")
    return RynnVLA(chameleon, action_head, vqgan, vocabulary, image_size).to(device)


def _fetch(name: str | Path, needs: list[str]) -> Path:
    """As `checkpoints.fetch`, but a hub name may go on with a folder inside the repository."""
    parts = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)/(.+?)/?", str(name))
    if not parts or Path(name).exists():
        return checkpoints.fetch(name, needs)
    return checkpoints.fetch(parts[1], [f"{parts[2]}/{need}" for need in needs]) / parts[2]
