"""Tiny random-weight checkpoints, written by `transformers` itself, with a tokenizer and a chat template."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from asktree.checks.samples import MIXED, STATE, log_text

ARCHITECTURES = ("granite", "granitemoehybrid", "llama")
CONTROL = ["<|end|>", "<|turn|>"]
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
VOCABULARY = 600


def write_checkpoint(folder, model_type="llama", shard_size="1GB"):
    import torch
    import transformers

    granite = {
        "attention_multiplier": 0.4,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.6,
        "logits_scaling": 2.0,
    }
    own = {
        "llama": {"tie_word_embeddings": False},
        "granite": {"tie_word_embeddings": True, **granite},
        "granitemoehybrid": {
            "tie_word_embeddings": True,
            "layer_types": ["attention"] * 6,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 80,
            "position_embedding_type": "rope",
            **granite,
        },
    }[model_type]
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=VOCABULARY,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=6,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=16384,
        rope_parameters={"rope_type": "default", "rope_theta": 5000.0},
        rms_norm_eps=1e-5,
        **own,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(*((1.0, 0.2) if weight.ndim == 1 else (0.0, 0.1)))
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size=shard_size)

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=CONTROL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([log_text(100), STATE, json.dumps(MIXED), "Answer: yes no " * 9, " " * 64], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": CONTROL[0]}))
    return folder


def reference_model(folder, **options):
    """The same checkpoint in `transformers`, at f32. It shares no code with asktree."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)
    return model.eval().requires_grad_(False)


def reference_output(model, tokens):
    import torch

    return model(torch.tensor(tokens)[None], output_hidden_states=True, use_cache=False)
