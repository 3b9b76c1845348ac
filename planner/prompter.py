"""Questions → prompts. A prompt depends on the state and its own question, and on nothing else."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from asktree.planner.chain import Floats
from asktree.planner.fits import Fit, Layout
from asktree.planner.forks import Replies
from asktree.planner.gaze import NOTHING_ASKED, GazeReading, Search, Sought, along, token_bounds
from asktree.planner.likeness import Embedder, EncoderName, state_text
from asktree.planner.passages import Passage
from asktree.planner.paths import NOTHING_NAMED, NOTHING_THERE, Named, Paths
from asktree.planner.prompts import NO_REPLIES, Gaze, Prompt, Tap
from asktree.planner.questions import Content, Question
from asktree.planner.readout import FittedReading, Reading
from asktree.planner.second_look import excerpt
from asktree.planner.wording import v1
from asktree.planner.wording.recipes import STATE_WORDINGS, Recipe
from asktree.tree import Ints

Encode = Callable[[Sequence[str]], list[Ints]]
Frame = Callable[[str], tuple[Ints, Ints, int, str]]
Encoders = Mapping[EncoderName, Embedder]


@dataclass(frozen=True)
class State:
    """One request's state, with what its questions work out about it and share."""

    content: Content
    tokens: Ints
    paths: Paths
    parts: dict[Hashable, Ints] = field(default_factory=dict)
    embedded: dict[EncoderName, Floats] = field(default_factory=dict)


class Stem(NamedTuple):
    """The parts that all of a question's prompts begin with."""

    parts: tuple[Ints, ...]
    state_at: int | None  # which of them is the whole state

    def prompt(self, *rest: Ints, replies: Replies = NO_REPLIES, tap: Tap | None = None) -> Prompt:
        return Prompt((*self.parts, *rest), replies, tap, self.state_at)


class Prompter:
    """Each part of a prompt is tokenized by itself, so that it has the same tokens wherever it stands.

    `positions` is the longest prompt that the model can read, and `encoder` the one that gives the recipe's likeness.
    """

    def __init__(
        self,
        recipe: Recipe,
        frame: Frame,
        encode: Encode,
        positions: int,
        per_option: bool = False,
        repeats_items: bool = True,
        encoder: EncoderName | None = None,
    ) -> None:
        self.recipe = recipe
        self._encode = encode
        self._positions = positions
        self._per_option = per_option
        self._repeats_items = repeats_items
        self._encoder = encoder
        self._word_state = STATE_WORDINGS[recipe.wording]
        opening, self._turn, self._end, self._lead = frame(recipe.system)
        state_lead, question_lead, gap, self._cue = encode(
            [v1.STATE_LEAD, v1.QUESTION_LEAD, v1.GAP, self._lead + v1.CUE]
        )
        self.starts = (np.append(opening, state_lead), np.append(opening, question_lead))
        self._to_question = np.append(gap, question_lead)
        self._to_state = np.append(gap, state_lead)
        self._yes_no = Replies.of(encode([f" {label}" for label in v1.YES_NO]), self._end)

    def read_state(self, content: Content) -> State:
        return State(content, self._encode([self._word_state(content)])[0], Paths(content))

    def is_short(self, state: Ints) -> bool:
        return len(state) <= self.recipe.short_state

    def count_tokens(self, question: Question) -> int:
        return len(self._encode_question(question))

    def wants_opinion(self, question: Question) -> bool:
        return bool(self._encoder and self.recipe.likeness and self.recipe.likeness.applies(question))

    def plan(self, state: State, question: Question, encoders: Encoders | None = None) -> Reading:
        """Without `encoders`, there is no second opinion."""
        named = self._named(state, question)
        reading = self._read(state, question, named)
        if named.items and max(prompt.length for prompt in reading.prompts) > self._positions:
            reading = self._read(state, question, named._replace(items={}))  # they are in the state all the same
        likeness = self.recipe.likeness
        if not (encoders and self._encoder and likeness and self.wants_opinion(question)):
            return reading
        if likeness.only_question_first and reading.prompts[0].state_at == 1:
            return reading
        opinion = likeness.opinion(named.items or state.content, question, encoders[self._encoder])
        return replace(reading, opinion=opinion)

    def plan_again(self, state: State, reading: Reading, passages: Sequence[Passage]) -> Reading:
        """The same question, with these passages where named items would stand."""
        again = self._to_state, *self._encode([self._word_state(excerpt(passages))])
        prompts = self._read_with(state, reading.question, again).prompts
        return replace(reading, prompts=prompts, passages=passages)

    def plan_fitted(self, state: State, question: Question, fit: Fit, encoders: Encoders) -> FittedReading:
        rule = fit.rule if self.is_short(state.tokens) else fit.long_rule
        ordinary = self.plan(state, fit.question, encoders) if rule is None or rule.reads_logits else None
        tapped = embedded = None
        if rule and rule.head:
            tapped = self.plan_tap(state.tokens, fit.question, rule.head.layout, (rule.head.depth,), ordinary)
        if rule and rule.encoder_head is not None:
            if rule.encoder not in state.embedded:
                state.embedded[rule.encoder] = encoders[rule.encoder].any_text(state_text(state.content))[None]
            embedded = state.embedded[rule.encoder]
        missing = (ordinary.named if ordinary else self._named(state, question)).missing
        return FittedReading(question, fit, rule, ordinary, tapped, embedded, missing)

    def plan_tap(
        self, state: Ints, question: Question, layout: Layout, depths: tuple[int, ...], beside: Reading | None
    ) -> Prompt:
        """The prompt that a head reads. It takes over the question's tokens from `beside`, so that they count once."""
        if layout == "state":
            stem = Stem((self.starts[0], state, self._to_question), 1)
        else:
            asked = self._encode_question(question)
            known = beside.prompts[0].parts if beside else ()
            asked = next((part for part in known if part is not state and np.array_equal(part, asked)), asked)
            stem = self._plain_stem(state, asked, question_first=layout == "question-state")
            stem = stem._replace(parts=(*stem.parts, self._cue))
        start = sum(map(len, stem.parts[: stem.state_at]))
        return stem.prompt(tap=Tap(depths, range(start, start + len(state))))

    def plan_search(self, state: State, search: Search, names: Iterable[str], depth: int) -> dict[str, GazeReading]:
        """The prompts begin as the questions' own do, so the state is in the cache."""
        bounds = token_bounds(self._word_state(state.content), state.tokens, search.passages, self._encode)
        gaze = Gaze(depth, len(self.starts[0]) + bounds)

        @cache
        def prompt(sought: Sought) -> Prompt:
            asked, reply = self._encode([f" {sought.question or NOTHING_ASKED}", f" {sought.reply}"])
            before, read = ((asked, self._turn, self._cue), reply) if sought.reply else ((), asked)
            return Prompt((self.starts[0], state.tokens, self._to_question, *before), along(read), None, 1, gaze)

        return {name: GazeReading(prompt(search.sought[name]), prompt(search.sought[name].control)) for name in names}

    def _named(self, state: State, question: Question) -> Named:
        if isinstance(state.content, str):
            return NOTHING_NAMED
        named = state.paths.named_in(v1.word_question(question, "").question)
        return named if self._repeats_items else named._replace(items={})

    def _read(self, state: State, question: Question, named: Named) -> Reading:
        """The items come last, next to the answer. That nothing is at a path is said before the question too, or
        a small model overlooks it."""
        again = self._shown_again(state, named)
        warning = self._shown_again(state, named._replace(items={}))
        reading = self._read_with(state, question, again, warning)
        return replace(reading, named=named, tokens_again=sum(map(len, again + warning)))

    def _read_with(
        self, state: State, question: Question, again: tuple[Ints, ...], warning: tuple[Ints, ...] = ()
    ) -> Reading:
        def stem(text: str) -> Stem:
            (asked,) = self._encode([text])
            if again:
                return Stem((self.starts[0], state.tokens, *warning, self._to_question, asked, *again, self._turn), 1)
            return self._usual_stem(state.tokens, asked)

        return self._reading(question, stem, Stem((self.starts[0], state.tokens, *again), 1))

    def _reading(
        self, question: Question, stem_of: Callable[[str], Stem], context: Stem, reword: Callable[[str], str] = str
    ) -> Reading:
        """`stem_of` lays out the question's text. One that is asked a description at a time follows `context`."""
        recipe = self.recipe
        if recipe.opaque_per_option and (texts := v1.word_by_description(question, recipe.yes_no_hint)):
            asked, *options = self._encode(list(map(reword, texts)))
            prompts = [
                context.prompt(self._to_question, asked, option, self._turn, self._cue, replies=self._yes_no)
                for option in options
            ]
            return Reading(question, tuple(prompts), True, recipe.per_option_temperature)
        words = v1.word_question(question, recipe.yes_no_hint)
        stem = stem_of(reword(words.question))
        if question.type != "noul" and self._per_option and len(question.criteria) > 1:
            cues = self._encode([self._lead + cue for cue in v1.option_cues(question, words.labels)])
            prompts = [stem.prompt(cue, replies=self._yes_no) for cue in cues]
            return Reading(question, tuple(prompts), True, recipe.per_option_temperature)
        replies = self._yes_no
        if question.type != "noul":
            replies = Replies.of(self._encode([f" {label}" for label in words.labels]), self._end)
        return Reading(question, (stem.prompt(self._cue, replies=replies),), False, recipe.temperatures[question.type])

    def _shown_again(self, state: State, named: Named) -> tuple[Ints, ...]:
        """Questions that name the same items share these tokens."""
        if not (shown := named.items | dict.fromkeys(named.missing, NOTHING_THERE)):
            return ()
        key = tuple(shown)
        if key not in state.parts:
            (state.parts[key],) = self._encode([self._word_state(shown)])
        return self._to_state, state.parts[key]

    def _encode_question(self, question: Question) -> Ints:
        return self._encode([v1.word_question(question, self.recipe.yes_no_hint).question])[0]

    def _usual_stem(self, state: Ints, asked: Ints) -> Stem:
        return self._plain_stem(state, asked, len(asked) >= self.recipe.long_question and self.is_short(state))

    def _plain_stem(self, state: Ints, asked: Ints, question_first: bool) -> Stem:
        if question_first:
            return Stem((self.starts[1], asked, self._to_state, state, self._turn), 3)
        return Stem((self.starts[0], state, self._to_question, asked, self._turn), 1)
