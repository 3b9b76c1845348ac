"""tokenizer.json → an openvino-tokenizers graph, checked against the original.

The graph is put together from the library's steps. Its own converter needs `transformers`, always parses
control tokens, and splits some runs of white space otherwise than the original.
"""

import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import openvino as ov
import tokenizers
from openvino_tokenizers import tokenizer_pipeline as steps

from asktree.models.errors import ModelError
from asktree.models.tokenizer import Tokenizer

_AWKWARD = (
    *("", "a\0b\0", "e\u0301", "1234567", "a  1\n\n2", " " * 3000, "👩‍👩‍👧 🎯", "I'LL it's", "x\r\n\r\n y\t"),
    *("Привет, мир", "配送が遅い。", "مرحبا ٣", '{"a": [1.5, null], "b_c": "d"}', "The quick brown fox jumps."),
)
_ALPHABET = "abT 's\n\r\t  12.,!-_é中😀\0\u0301\u00a0\u2028\u180e\x1c\x85٣²"


class Vocabulary(NamedTuple):
    size: int
    control_tokens: dict[str, int]


def convert_tokenizer(original: Mapping[str, Any], target: Path) -> Vocabulary:
    """Writes the graph to `target` (.xml, with a .bin beside it)."""
    control = {token["content"]: token["id"] for token in original.get("added_tokens") or []}
    plain: dict[str, Any] = {
        **original,
        "added_tokens": [],
        "post_processor": None,
        "truncation": None,
        "padding": None,
    }
    try:
        reference = tokenizers.Tokenizer.from_str(json.dumps(plain))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"tokenizer.json cannot be read: {error}.") from None
    normalised = json.loads(reference.to_str())  # with every optional key present
    graph = _build(normalised)
    try:
        ov.save_model(graph, target, compress_to_fp16=False)
    except RuntimeError as error:
        raise ModelError(f"cannot write {target}. Is the disk full?") from error
    _compare(Tokenizer(target), reference, control)
    return Vocabulary(max([*normalised["model"]["vocab"].values(), *control.values()]) + 1, control)


def _build(description: Mapping[str, Any]) -> Any:
    pre = description["pre_tokenizer"] or {"type": None}
    pre_tokenizers = pre["pretokenizers"] if pre["type"] == "Sequence" else [pre]
    if description["model"]["type"] != "BPE" or all(step["type"] != "ByteLevel" for step in pre_tokenizers):
        raise ModelError("unsupported tokenizer: asktree reads byte-level BPE tokenizers only.")
    if description["normalizer"]:
        raise ModelError(f"unsupported tokenizer: it has a {description['normalizer']['type']} normalizer.")
    bpe = steps.BPETokenizationStep.from_hf_json(description)
    bpe.cache_capacity = 0  # that cache is bounded in entries, not bytes, and would keep users' words
    pipeline = steps.TokenizerPipeline()
    pipeline.add_steps([steps.BytesToCharsStep(), bpe])
    bpe.finalize()

    inputs = [ov.op.Parameter(kind, ov.PartialShape([-1])) for kind in (ov.Type.i32, ov.Type.i32, ov.Type.u8)]
    pieces = pipeline.add_ragged_dimension([parameter.output(0) for parameter in inputs])
    split = _split(pre_tokenizers)
    # PCRE2's \s takes in U+180E; the original's is Unicode's White_Space.
    split.split_pattern = split.split_pattern.replace(r"\s", r"\p{White_Space}").replace(r"\S", r"\P{White_Space}")
    return ov.Model(bpe.get_ov_subgraph(split.get_ov_subgraph(pieces)[:5]), inputs)


def _split(pre_tokenizers: list[dict[str, Any]]) -> Any:
    """All the pre-tokenizers as one step. A second split behind a first leaves some pieces whole."""
    match pre_tokenizers:
        case [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return steps.RegexSplitStep.byte_level_splitter()
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        ]:
            split = steps.RegexSplitStep.byte_level_splitter(individual_digits=True)
            # Digits are cut out first, so a run of spaces before one is at a piece's end, and stays whole.
            split.split_pattern = split.split_pattern.replace(r"(?!\S)", r"(?![^\s\p{N}])")
            return split
        case [
            {
                "type": "Split",
                "pattern": {"Regex": pattern},
                "behavior": "Removed" | "Isolated" as how,
                "invert": invert,
            },
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            return steps.RegexSplitStep(pattern, invert, how.lower().removesuffix("d"))
    raise ModelError(f"unsupported tokenizer: the pre-tokenizers {json.dumps(pre_tokenizers)[:300]}.")


def _compare(converted: Tokenizer, reference: tokenizers.Tokenizer, control: Mapping[str, int]) -> None:
    rng = random.Random(0)
    mixed = ["".join(rng.choices(_ALPHABET, k=rng.randint(1, 24))) for _ in range(2000)]
    texts = [*_AWKWARD, *control, *mixed]
    control_ids = set(control.values())
    for text, ids in zip(texts, converted.encode(texts), strict=True):
        if ids.tolist() != reference.encode(text).ids:
            raise ModelError(f"unsupported tokenizer: once converted, it splits {text[:40]!a} differently.")
        if not control_ids.isdisjoint(ids.tolist()):
            raise ModelError(f"unsupported tokenizer: the plain text {text[:40]!a} gives a control token.")
