"""The peers of `asktree fit`: MiniLM's embeddings under a logistic regression, as they are or tuned in SetFit's way.

SetFit (Tunstall et al., 2022) pulls the embeddings of texts with one label together, and pushes others apart. It
encodes both texts of each pair anew. Here every pair within a batch counts, so a step sees thirty times as many.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from asktree.tree import Ints
from training.loop import ENCODER

_BATCH = 32  # texts
_OF_A_LABEL = 4  # texts that stand together in the order, so that a batch has like pairs even among many labels
_PASSES, _LEAST_STEPS = 5, 20
_RATE = 1e-4  # the best of three, by the mean over two sets' training rows


def logistic(train: Any, labels: Ints, test: Any) -> Ints:
    """Its strength is cross-validated where every label has enough rows for that."""
    folds, model = min(5, np.unique(labels, return_counts=True)[1].min()), LogisticRegression(C=100, max_iter=1000)
    model = GridSearchCV(model, {"C": [1, 10, 100, 1000]}, cv=folds) if folds > 2 else model
    return np.asarray(model.fit(train, labels).predict(test))


def setfit(train: Sequence[str], labels: Ints, test: Sequence[str]) -> Ints:
    torch.manual_seed(0)
    encoder, rng = _Encoder(), np.random.default_rng(0)
    batches: list[Ints] = []
    while len(batches) < max(_LEAST_STEPS, _PASSES * len(train) / _BATCH):
        batches += _batches(labels, rng)
    optimizer = torch.optim.AdamW(encoder.model.train().parameters(), _RATE, fused=True)
    schedule = transformers.get_scheduler("linear", optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        embedded, alike = encoder.embed([train[row] for row in batch]), labels[batch, None] == labels[batch]
        errors, other = (embedded @ embedded.T - torch.tensor(alike).float()) ** 2, ~np.eye(len(batch), dtype=bool)
        loss = torch.stack([errors[own].mean() for own in (alike & other, ~alike) if own.any()]).mean()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    encoder.model.eval()
    with torch.no_grad():
        return logistic(encoder.embed(train).numpy(), labels, encoder.embed(test).numpy())


def _batches(labels: Ints, rng: np.random.Generator) -> list[Ints]:
    """Of one pass."""
    by_label = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    runs = [run for own in by_label for run in np.array_split(own, -(-len(own) // _OF_A_LABEL))]
    order = np.concatenate([runs[number] for number in rng.permutation(len(runs))])
    return np.array_split(order, -(-len(order) // _BATCH))


class _Encoder:
    def __init__(self) -> None:
        name, _, revision = ENCODER.partition("@")
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
        self.model: Any = transformers.AutoModel.from_pretrained(name, revision=revision)

    def embed(self, texts: Sequence[str]) -> torch.Tensor:
        """Texts of like length go together, which saves most of the padding."""
        order, sums = np.argsort([len(text) for text in texts]), []
        for some in np.array_split(order, -(-len(order) // 11)):
            inputs = self._tokenizer([texts[row] for row in some], padding=True, truncation=True, return_tensors="pt")
            sums.append((self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums))[np.argsort(order)]
