"""Trains a LoRA adapter on the planner's prompts: `python -m training.train RUN`. The same command resumes."""

import argparse
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file

from asktree.models.machine import usable_cores
from asktree.models.store.adapter import Adapter
from asktree.models.store.conversions import open_model
from asktree.models.store.source import find_source
from asktree.planner.wording.recipes import ADAPTED_2
from asktree.settings import DEFAULT_MODEL
from asktree.tree import TreeBuilder
from training.examples import Example, ExampleMaker
from training.loop import ENCODER, TEMPERATURE, Tally, add_run_flags, run_steps, write_adapter
from training.trees import add_data_flag, bundles, pack, probes, size

_TREES_PER_STEP = 2  # each has a thread to itself, which is faster than threads that share every operation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_flags(parser, rate=1.5e-4)
    add_data_flag(parser)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--start", metavar="ADAPTER", help="go on from this adapter of the same rank")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--first-layer", type=int, default=8, help="layers below it stay as they are")
    args = parser.parse_args()

    maker, rng, batches = ExampleMaker(open_model(args.model, "none"), ADAPTED_2), random.Random(args.seed), []
    for _ in range(args.epochs):  # a step's trees are about equally large, so that no thread waits for another
        trees = pack(list(bundles(maker, args.data, rng)), rng)
        steps = [trees[start : start + _TREES_PER_STEP] for start in range(0, len(trees), _TREES_PER_STEP)]
        batches += rng.sample(steps, len(steps))
    trees = [tree for step in batches for tree in step]
    print(f"{sum(map(len, trees)):,} prompts of {sum(map(size, trees)):,} tokens")
    torch.manual_seed(args.seed)
    torch.set_num_threads(max(1, usable_cores() // _TREES_PER_STEP))
    model = load_model(args.model, args.rank, args.first_layer, args.bf16)
    if args.start:
        peft.set_peft_model_state_dict(model, load_file(Adapter.find(args.start).path / "adapter_model.safetensors"))
    learning = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    pool = ThreadPoolExecutor(_TREES_PER_STEP)

    def gradients(tally: Tally, examples: list[Example]) -> tuple[torch.Tensor, ...]:
        losses = []
        for example, replies in zip(examples, read_replies(model, examples), strict=True):
            loss = -(torch.from_numpy(example.target).float() * (replies / TEMPERATURE).log_softmax(0)).sum()
            losses.append(example.weight * loss)
            tally[example.kind].append((loss.item(), replies.argmax().item() == example.target.argmax()))
        return torch.autograd.grad(torch.stack(losses).sum(), list(learning.values()))

    def set_gradients(step: int, tally: Tally) -> None:
        for weight, *parts in zip(learning.values(), *pool.map(partial(gradients, tally), batches[step]), strict=True):
            weight.grad = torch.stack(parts).sum(0)

    run_steps(args, len(batches), learning, set_gradients, partial(_export, model, args.model))


def load_model(model: str, rank: int, first_layer: int, bf16: bool = False) -> Any:
    path, attention = find_source(model).fetch().path, "eager" if bf16 else "sdpa"  # the fused one multiplies in f32
    base = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, attn_implementation=attention)
    linear = {name.rpartition(".")[2] for name, part in base.model.named_modules() if isinstance(part, torch.nn.Linear)}
    layers = list(range(first_layer, base.config.num_hidden_layers))
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=sorted(linear), layers_to_transform=layers)
    adapted = peft.get_peft_model(base, config)
    for name, weight in base.model.layers.named_parameters() if bf16 else ():
        if weight.ndim == 2 and "lora_" not in name:
            weight.data = weight.data.bfloat16()
    return adapted


def read_replies(model: Any, examples: list[Example]) -> Iterator[torch.Tensor]:
    """For each example, the log-probability of each reply, read from its forks as the planner reads it."""
    builder, base = TreeBuilder(), model.get_base_model()
    rows = iter([int(builder.add(probe.tokens())[-1]) for probe in probes(examples)])
    tree = builder.build()
    with torch.autocast("cpu", enabled=any(weight.dtype == torch.bfloat16 for weight in base.parameters())):
        hidden = base.model(
            input_ids=torch.from_numpy(tree.tokens)[None],
            position_ids=torch.from_numpy(tree.positions)[None],
            attention_mask=torch.where(torch.from_numpy(tree.mask()), 0.0, -torch.inf)[None, None],
            use_cache=False,
        ).last_hidden_state[0]
    for example in examples:
        replies = torch.from_numpy(example.prompt.replies.shares).float()
        for fork in example.prompt.replies.forks:
            logits = base.lm_head.weight[list(fork.candidates)] @ hidden[next(rows)]
            scores = torch.log_softmax(logits / getattr(base.config, "logits_scaling", 1), 0)
            members = [(reply, branch) for branch, group in enumerate(fork.branches) for reply in group]
            reply_ids, branch_ids = torch.tensor(members).T
            replies = replies.index_add(0, reply_ids, scores[branch_ids])
        yield replies


def _export(model: Any, base: str, folder: Path) -> None:
    config = model.peft_config["default"]
    kept = {"base_model_name_or_path": base, "r": config.r, "lora_alpha": config.lora_alpha}
    kept |= {"target_modules": sorted(config.target_modules), "layers_to_transform": config.layers_to_transform}
    kept |= {"asktree_recipe": ADAPTED_2.name} | ({"asktree_encoder": ENCODER} if base == DEFAULT_MODEL else {})
    write_adapter(folder, peft.get_peft_model_state_dict(model, save_embedding_layers=False), kept)


if __name__ == "__main__":
    main()
