"""Questions → prompts. A prompt depends on the state and its own question, and on nothing else."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from asktree.planner.chain import Floats
from asktree.planner.fits import Fit, Layout
from asktree.planner.forks import Replies
from asktree.planner.likeness import Compare, Embedder, state_text
from asktree.planner.paths import Focus, find_focus
from asktree.planner.prompts import NO_REPLIES, Prompt, Tap
from asktree.planner.questions import Content, Question, as_text
from asktree.planner.readout import FittedReading, Reading
from asktree.planner.wording.recipes import WORDINGS, Recipe
from asktree.tree import Ints

Encode = Callable[[Sequence[str]], list[Ints]]
Frame = Callable[[str], tuple[Ints, Ints, int, str]]


@dataclass(frozen=True)
class State:
    content: Content
    tokens: Ints
    parts: dict[Hashable, Ints] = field(default_factory=dict)  # that its focused questions share
    embedded: list[Floats] = field(default_factory=list)  # by the encoder, once a fit wants that


class Prompter:
    """Each part of a prompt is tokenized by itself, so that it has the same tokens wherever it stands."""

    def __init__(self, recipe: Recipe, per_option: bool, frame: Frame, encode: Encode) -> None:
        self.recipe, self._per_option, self._encode = recipe, per_option, encode
        self._wording = wording = WORDINGS[recipe.wording]
        opening, self._turn, self._end, self._lead = frame(recipe.system)
        state_lead, question_lead, gap, self._cue = encode(
            [wording.STATE_LEAD, wording.QUESTION_LEAD, wording.GAP, self._lead + wording.CUE]
        )
        self.starts = (np.append(opening, state_lead), np.append(opening, question_lead))
        self._to_question, self._to_state = np.append(gap, question_lead), np.append(gap, state_lead)
        self._yes_no = Replies.of(encode([f" {label}" for label in wording.YES_NO]), self._end)

    def read_state(self, content: Content) -> State:
        return State(content, self._encode([self._wording.word_state(content)])[0])

    def is_short(self, state: Ints) -> bool:
        return len(state) <= self.recipe.short_state

    def count_tokens(self, question: Question) -> int:
        return len(self._encode_question(question))

    def wants_opinion(self, question: Question) -> bool:
        return bool(self.recipe.likeness and self.recipe.likeness.applies(question))

    def plan(self, state: State, question: Question, compare: Compare | None = None) -> Reading:
        """`compare` is the encoder, if there is one."""
        if not (compare and self.recipe.likeness and self.wants_opinion(question)):
            return self._plan(state, question)
        focus = self._focus(state, question)
        opinion = self.recipe.likeness.opinion(focus.named if focus else state.content, question, compare)
        reading = self._plan(state, opinion.shortlisted(question) if opinion else question)
        return replace(reading, question=question, opinion=opinion)

    def _focus(self, state: State, question: Question) -> Focus | None:
        if not self.recipe.follows_paths or isinstance(state.content, str):
            return None
        text = self._wording.word_question(question, "").question
        return find_focus(state.content, text, text if question.type == "noul" else as_text(question.instructions))

    def _plan(self, state: State, question: Question) -> Reading:
        recipe, words = self.recipe, self._wording.word_question(question, self.recipe.yes_no_hint)
        focus = self._focus(state, question)
        reading = Reading(question, (), False, recipe.temperatures[question.type], focus)
        each = replace(reading, per_option=True, temperature=recipe.per_option_temperature)
        if recipe.opaque_per_option and (texts := self._wording.word_by_description(question, recipe.yes_no_hint)):
            asked, *options = self._encode(texts if focus is None else list(map(focus.reword, texts)))
            seen = (state.tokens,) if focus is None else self._seen(state, focus)
            lead = (self.starts[0], *seen, self._to_question, asked)
            return replace(
                each, prompts=tuple(Prompt((*lead, own, self._turn, self._cue), self._yes_no) for own in options)
            )
        stem = (
            self._plain_stem(state.tokens, words.question)
            if focus is None
            else self._focused(state, focus, words.question)
        )
        if question.type == "noul":
            return replace(reading, prompts=(Prompt((*stem, self._cue), self._yes_no),))
        if self._per_option and len(question.criteria) > 1:
            cues = self._encode([self._lead + cue for cue in self._wording.option_cues(question, words.labels)])
            return replace(each, prompts=tuple(Prompt((*stem, own), self._yes_no) for own in cues))
        replies = Replies.of(self._encode([f" {label}" for label in words.labels]), self._end)
        return replace(reading, prompts=(Prompt((*stem, self._cue), replies),))

    def plan_fitted(self, state: State, question: Question, fit: Fit, encoder: Embedder | None) -> FittedReading:
        rule, compare = fit.rule if self.is_short(state.tokens) else fit.long_rule, encoder.compare if encoder else None
        ordinary = self.plan(state, fit.question, compare) if rule is None or rule.reads_logits else None
        head, embeds = rule.head if rule else None, rule is not None and rule.encoder_head is not None
        tapped = self.plan_tap(state.tokens, fit.question, head.layout, (head.depth,), ordinary) if head else None
        if encoder and embeds and not state.embedded:
            state.embedded.append(encoder.embed(state_text(state.content))[None])
        return FittedReading(question, fit, rule, ordinary, tapped, state.embedded[0] if embeds else None)

    def plan_tap(
        self, state: Ints, question: Question, layout: Layout, depths: tuple[int, ...], beside: Reading | None
    ) -> Prompt:
        """The prompt that a head reads. It takes over the question's tokens from `beside`, so that they count once."""
        if layout == "state":
            parts: tuple[Ints, ...] = (self.starts[0], state, self._to_question)
        else:
            asked, known = self._encode_question(question), beside.prompts[0].parts if beside else ()
            asked = next((part for part in known if part is not state and np.array_equal(part, asked)), asked)
            parts = (*self._stem(state, asked, layout == "question-state"), self._cue)
        start = sum(map(len, parts[: 3 if layout == "question-state" else 1]))
        return Prompt(parts, NO_REPLIES, Tap(depths, range(start, start + len(state))))

    def _encode_question(self, question: Question) -> Ints:
        return self._encode([self._wording.word_question(question, self.recipe.yes_no_hint).question])[0]

    def _plain_stem(self, state: Ints, text: str) -> tuple[Ints, ...]:
        (asked,) = self._encode([text])
        return self._stem(state, asked, len(asked) >= self.recipe.long_question and self.is_short(state))

    def _stem(self, state: Ints, asked: Ints, question_first: bool) -> tuple[Ints, ...]:
        if question_first:
            return self.starts[1], asked, self._to_state, state, self._turn
        return self.starts[0], state, self._to_question, asked, self._turn

    def _focused(self, state: State, focus: Focus, text: str) -> tuple[Ints, ...]:
        """What all items share goes before the item, so that it is read just once."""
        asked = self._shared(state, focus.reword(text))
        if focus.kept is state.content:
            named = self._named(state, focus)
            return self.starts[0], state.tokens, self._to_question, asked, self._to_state, named, self._turn
        seen = self._seen(state, focus)
        if len(asked) >= self.recipe.long_question and sum(map(len, seen)) <= self.recipe.short_state:
            return self.starts[1], asked, self._to_state, *seen, self._turn
        return self.starts[0], *seen, self._to_question, asked, self._turn

    def _seen(self, state: State, focus: Focus) -> tuple[Ints, ...]:
        named = self._named(state, focus, "\n")
        return (self._kept(state, focus), named) if focus.kept else (named,)

    def _kept(self, state: State, focus: Focus) -> Ints:
        if focus.kept is state.content:
            return state.tokens
        if (keys := tuple(focus.kept)) not in state.parts:
            state.parts[keys] = self.read_state(focus.kept).tokens
        return state.parts[keys]

    def _named(self, state: State, focus: Focus, joint: str = "") -> Ints:
        return self._shared(state, (joint if focus.kept else "") + self._wording.word_state(focus.named))

    def _shared(self, state: State, text: str) -> Ints:
        if text not in state.parts:
            state.parts[text] = self._encode([text])[0]
        return state.parts[text]
