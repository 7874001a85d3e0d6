"""Run RynnVLA-002's own code on random weights, and save both. It needs upstream's versions.

Arguments: the checkout, and a folder with `inputs.npz` and `ckpts/chameleon/tokenizer`.
"""

import ast
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

checkout, folder = (Path(each).resolve() for each in sys.argv[1:3])
source = checkout / "rynnvla-002"
sys.path[:0] = [str(source), str(checkout)]
sys.dont_write_bytecode = True
(folder / "run").mkdir()
os.chdir(folder / "run")  # upstream reads ../ckpts
tokenizers = folder / "ckpts/chameleon/tokenizer"


def borrowed(file, name):
    """One function of a script that cannot be imported without a GPU's libraries."""
    tree, found = ast.parse((source / file).read_text()), {"np": np}
    (node,) = (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) and x.name == name)
    exec(ast.unparse(node), found)
    return found[name]


def shake(module, deviation):
    for tensor in module.parameters():
        tensor += deviation * torch.randn_like(tensor)


def make_processor():
    from data.item_processor import FlexARItemProcessor_Action_State
    from model.chameleon_vae_ori.vqgan import VQModel

    vqgan = VQModel(**json.loads((tokenizers / "vqgan.yaml").read_text())["model"]["params"])
    shake(vqgan, 0.02)
    vqgan.quantize.embedding.weight.normal_(std=0.3)
    torch.save({"state_dict": vqgan.state_dict()}, tokenizers / "vqgan.ckpt")
    shutil.copy(tokenizers / "text_tokenizer.json", "tokenizer.json")
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    Path("tokenizer_config.json").write_text(json.dumps(about))
    return FlexARItemProcessor_Action_State(".", target_size=256, device="cpu")


def make_model(vocabulary):
    import model

    config = model.ChameleonXLLMXConfig(
        hidden_size=4096,  # the action head allows no other
        vocab_size=len(vocabulary), intermediate_size=64, num_hidden_layers=2,
        num_key_value_heads=4, model_parallel_size=2, time_horizon=10, mask_image_logits=False,
        vocabulary_map=vocabulary, vq_config={"base_channels": 32, "num_embeddings": 1},
    )  # fmt: skip
    made = model.ChameleonXLLMXForConditionalGeneration_ck_action_head(config).eval()
    del made.model.vqmodel  # as training does
    for layer in made.modules():
        if "Norm" in type(layer).__name__:
            shake(layer, 0.2)
    shake(made.model.embed_tokens, 2)  # or one token would follow every other
    made.to(torch.bfloat16).save_pretrained(folder / "checkpoint", max_shard_size="300MB")
    made = type(made).from_pretrained(folder / "checkpoint", torch_dtype=torch.float32)
    return made.eval()


def imagine(model, processor, images, action):
    """Random weights write no image unasked, so each step is held to an image's layout."""
    from transformers import GenerationConfig

    script = (source / "data/world_model_bi_views_conv_generation.py").read_text()
    question = "Generate the next" + script.split('"Generate the next')[1].split('"')[0]
    turn = {"from": "human", "value": question + "<|image|><|image|><|action|>"}
    item = {"conversations": [turn], "image": images, "action": [action]}
    prompt = torch.tensor([processor.process_item(item)])
    codes = processor.chameleon_ori_vocab.image_tokens
    layout = [token for image in images for token in processor.process_image(image)["input_ids"]]
    allowed = (codes if token in codes else [token] for token in layout)

    def hold(module, inputs, logits):
        kept = torch.full_like(logits[0, 0], -torch.inf)
        kept[next(allowed)] = 0
        return logits + kept

    with model.lm_head.register_forward_hook(hold):
        config = GenerationConfig(max_new_tokens=len(layout), do_sample=False, eos_token_id=[8710])
        views = model.generate_img(prompt, config).view(2, -1).tolist()
    pictures = [np.array(processor.decode_image(list(view))) for view in views]
    return [[token for token in view if token in codes] for view in views], pictures


@torch.no_grad()
def main():
    from libero_util.Chameleon_utils import get_action_Chameleon_dis_awm_ck_continous_action as act

    torch.manual_seed(0)
    given, processor = np.load(folder / "inputs.npz"), make_processor()
    model = make_model(processor.chameleon_ori_vocab.name2val)
    turned = borrowed("libero_util/libero_utils.py", "get_libero_image")
    unscaled = borrowed("eval_solver_libero_continous_w_state.py", "unnorm_action_min_max")
    before, now = (
        [Image.fromarray(turned({"agentview_image": raw}, 256)) for raw in look]
        for look in given["raw"]
    )
    found, codes = {}, processor.chameleon_ori_vocab.image_tokens
    for name, past in (("first", []), ("later", before)):
        chunk = act(
            model, *now, str(given["instruction"]), processor, past[:1], past[1:], given["state"],
            [], "his_2_third_view_wrist_w_state", 10,
        )  # fmt: skip
        found[name] = [unscaled(None, action) for action in chunk.numpy()]
    seen = [processor.process_image(image)["input_ids"] for image in now]
    found["seen"] = [[token for token in view if token in codes] for view in seen]
    found["imagined"], found["decoded"] = imagine(model, processor, now, given["action"])
    np.savez(folder / "outputs.npz", **found)


main()
