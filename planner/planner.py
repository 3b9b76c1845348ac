"""Questions → prompts. A prompt depends on the state and its own question, and on nothing else."""

from collections.abc import Callable, Sequence

import numpy as np

from asktree.planner import wording
from asktree.planner.forks import Replies
from asktree.planner.prompts import Prompt
from asktree.planner.questions import Content, Question
from asktree.planner.readout import Reading
from asktree.planner.recipe import Recipe
from asktree.tree import Ints

Encode = Callable[[Sequence[str]], list[Ints]]
Frame = Callable[[str], tuple[Ints, Ints, int]]


class Planner:
    """Each part of a prompt is tokenized by itself, so that it has the same tokens wherever it stands."""

    def __init__(self, recipe: Recipe, per_option: bool, frame: Frame, encode: Encode) -> None:
        self.recipe, self._per_option, self._encode = recipe, per_option, encode
        opening, self._turn, self._end = frame(recipe.system)
        state_lead, question_lead, gap, self._cue = encode(
            [wording.STATE_LEAD, wording.QUESTION_LEAD, wording.GAP, wording.CUE]
        )
        self.starts = (np.append(opening, state_lead), np.append(opening, question_lead))
        self._to_question, self._to_state = np.append(gap, question_lead), np.append(gap, state_lead)
        self._yes_no = Replies.of(encode([f" {label}" for label in wording.YES_NO]), self._end)

    def encode_state(self, state: Content) -> Ints:
        return self._encode([wording.as_text(state)])[0]

    def plan(self, state: Ints, question: Question) -> Reading:
        if self.recipe.opaque_per_option and (texts := wording.word_by_description(question)):
            asked, *options = self._encode(texts)
            lead = (self.starts[0], state, self._to_question, asked)
            prompts = tuple(Prompt((*lead, option, self._turn, self._cue), self._yes_no) for option in options)
            return Reading(question, prompts, per_option=True)
        words = wording.word_question(question)
        (asked,) = self._encode([words.question])
        if len(asked) >= self.recipe.long_question and len(state) <= self.recipe.short_state:
            stem = (self.starts[1], asked, self._to_state, state, self._turn)
        else:
            stem = (self.starts[0], state, self._to_question, asked, self._turn)
        temperature = self.recipe.temperatures[question.type]  # a per-option reading is unsure enough without
        if question.type == "noul":
            return Reading(question, (Prompt((*stem, self._cue), self._yes_no),), False, temperature)
        if self._per_option and len(question.criteria) > 1:
            cues = self._encode(wording.option_cues(question, words.labels))
            return Reading(question, tuple(Prompt((*stem, own), self._yes_no) for own in cues), per_option=True)
        replies = Replies.of(self._encode([f" {label}" for label in words.labels]), self._end)
        return Reading(question, (Prompt((*stem, self._cue), replies),), False, temperature)
