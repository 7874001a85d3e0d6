"""Verifiers: oracles that decide from an imagined future whether to trust it."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from trusted_imagination.metrics import corruption
from trusted_imagination.observations import as_pixels
from trusted_imagination.victims.protocol import Imagined

FIDELITY = 0.9  # the paper's τ


def is_faithful(imagined: Imagined, clean: Imagined) -> Bool[Tensor, " batch"]:
    """The fidelity verifier: cos ≥ τ. It thresholds the very cosine that an attack minimises."""
    return 1 - corruption(imagined.double(), clean.double()) >= FIDELITY


def nearest_prototype(
    imagined: Imagined,
    examples: Float[Tensor, "example future ..."],
    labels: Int[Tensor, " example"],
    usable: Bool[Tensor, "batch example"],
) -> Int[Tensor, " batch"]:
    """The paper's V1: the label whose mean example has the highest cosine with each future.

    `usable` keeps a future's own observation out of the prototypes that judge it.
    """
    if not usable.any(dim=1).all():
        raise ValueError("A prototype needs an example. Give at least two observations.")
    known = labels.unique()
    members = usable[:, None] & (labels == known[:, None])
    weights, vectors = members.double(), examples.flatten(1).double()
    # The cosine with each sum of examples, times the future's norm, without forming the sums.
    products = (weights * (imagined.flatten(1).double() @ vectors.T)[:, None]).sum(dim=-1)
    similarity = products / (weights @ (vectors @ vectors.T) * weights).sum(dim=-1).sqrt()
    return known[
        similarity.nan_to_num(0).masked_fill(~members.any(dim=-1), -torch.inf).argmax(dim=1)
    ]


class SemanticVerifier:
    """Asks a SigLIP model (Zhai et al., 2023) how well each instruction describes a picture."""

    def __init__(self, model: str | Path, instructions: Sequence[str]) -> None:
        """`model` is a name on the Hugging Face hub, or a folder."""
        with warnings.catch_warnings(action="ignore"):  # in Jupyter, its tqdm asks for widgets
            import transformers

            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            try:
                self._model = transformers.SiglipModel.from_pretrained(model).eval()
                self._processor = transformers.AutoImageProcessor.from_pretrained(model)
                tokenizer = transformers.AutoTokenizer.from_pretrained(model)
            except OSError as error:
                raise FileNotFoundError(
                    f"SigLIP could not be loaded from {model}. Give a hub name, or a folder with "
                    "the model, its tokenizer and its image processor."
                ) from error

        self.instructions = tuple(instructions)
        # SigLIP reads its last token, and was trained on text padded to the full length.
        length = self._model.config.text_config.max_position_embeddings
        text = tokenizer(
            list(instructions), padding="max_length", truncation=True, max_length=length
        )
        with torch.no_grad():
            embedded = self._model.text_model(torch.tensor(text["input_ids"])).pooler_output
        self._text = F.normalize(embedded)

    @torch.no_grad()
    def similarity(
        self, pictures: Float[Tensor, "batch 3 height width"]
    ) -> Float[Tensor, "batch instruction"]:
        """The cosine of each picture, RGB in [0, 1], with each instruction."""
        inputs = self._processor(list(as_pixels(pictures)), return_tensors="pt")
        embedded = self._model.vision_model(inputs["pixel_values"]).pooler_output
        return F.normalize(embedded) @ self._text.T
