"""The one place where answerers are put together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from asktree.answering.answerer import Answerer
from asktree.answering.by_fit import ByFit, Fitted
from asktree.answering.by_name import ByName
from asktree.answering.counting import Counting
from asktree.answering.escalating import Escalating
from asktree.answering.evidencing import Evidencing
from asktree.answering.joining import Joining
from asktree.answering.remote import Remote
from asktree.answering.stats import Stats
from asktree.answering.windowing import Windowing
from asktree.engine import Engine
from asktree.engine.dispatcher import Dispatcher
from asktree.engine.model import Model, rank_costs
from asktree.errors import preview
from asktree.lineup import Lineup, choose_lineup, refuse_total_abstention, share_out
from asktree.models.errors import ModelError
from asktree.planner.chain import Floats, Step
from asktree.planner.matching import Fits
from asktree.profiles.selection import Selection, read_profiles, reselect, select
from asktree.settings import ProfileFile, Settings
from asktree.wire.client import Server

_ESCALATION_TIMEOUT = 60  # seconds, for a request without a deadline
_ESCALATION_CONNECTIONS = 8
_SERVING_CONNECTIONS = 64

Wrap = Callable[[Answerer], Answerer]


class Assembly:
    """`answerer` answers every request. The rest is for those who report on it, reload it or stop it.

    Those `around` it see every request and answer, as the recorder does.
    """

    def __init__(
        self, lineup: Lineup, steps: Sequence[Step] = (), serving: bool = False, around: Sequence[Wrap] = ()
    ) -> None:
        self.settings = lineup.settings
        self.stats = Stats()
        self._steps = steps
        self._serving = serving
        self._sends_texts = isinstance(lineup.second, Server)
        remote = self._remote(lineup.second) if isinstance(lineup.second, Server) else None
        models = _make_models(lineup)
        rank_costs(list(models.values()), short_calls=serving)
        self.dispatcher = Dispatcher(models, self.stats)
        self.engines = engines = {name: Engine(model, self.dispatcher, steps) for name, model in models.items()}
        self.first, *others = engines.values()
        for engine in engines.values():
            if _is_needed_at_once(engine.model, is_named=engine is not self.first or not lineup.fitted):
                engine.model.load()
                if serving:
                    engine.model.warm_encoder()

        def with_fits() -> list[Fitted]:
            return [Fitted(engine, engine.model.selection.fits) for engine in list(engines.values())]

        answerer: Answerer = ByFit(with_fits, self.first.model.name, self.stats)
        self.sizes = _sizes(engines)
        unescalated = ByName({**engines, self.first.model.name: answerer}, self.sizes)
        self.escalating = None
        if lineup.second:
            answerer = self.escalating = Escalating(
                answerer, remote or others[0], self.settings.escalate_below, self.stats
            )
        answerer = ByName({**engines, self.first.model.name: answerer}, self.sizes)
        self.embedding = partial(_embedding, self.first.model)
        answerer = Evidencing(answerer, unescalated)
        answerer = Windowing(answerer, unescalated, self.first.model.limits.ctx, self.settings.passages)
        answerer = Counting(answerer, self.stats)
        for wrap in around:
            answerer = wrap(answerer)
        self.answerer: Answerer = Joining(answerer)

    @property
    def fits(self) -> Fits:
        return Fits(fit for engine in self.engines.values() for fit in engine.model.selection.fits)

    def reload_profiles(self, awaited: Sequence[str] = ()) -> None:
        """From their files, and from those of `awaited` that exist now. After a ModelError, nothing has changed."""
        names = [*(file.name for file in self.settings.profiles), *(name for name in awaited if Path(name).exists())]
        files = tuple(map(ProfileFile.read, dict.fromkeys(names)))
        profiles = read_profiles(files)
        if self._sends_texts:
            refuse_total_abstention(profiles)
        engines = list(self.engines.values())
        shares, others = share_out(profiles, [engine.model.selection for engine in engines])
        selections = [reselect(engine.model.selection, share) for engine, share in zip(engines, shares, strict=True)]
        added = [self._load_beside(select(self.settings.for_model(None), profiles=share)) for share in others]
        rank_costs([*(engine.model for engine in engines), *added], short_calls=self._serving)
        for model in added:
            self.dispatcher.add(model)
            self.engines[model.name] = Engine(model, self.dispatcher, self._steps)
        for engine, selection in zip(engines, selections, strict=True):
            engine.swap_profiles(selection)
        self.settings = replace(self.settings, profiles=files)

    def _load_beside(self, selection: Selection) -> Model:
        if selection.folder.name in self.engines:
            raise ModelError(f"a profile was fitted on another {preview(selection.folder.name)}. It needs a restart.")
        beside = [engine.model.selection for engine in self.engines.values()]
        model = Model(selection, self.settings.for_model(None), beside=beside)
        if _is_needed_at_once(model, is_named=True):
            model.load()
        return model

    def _remote(self, server: Server) -> Answerer:
        connections = _SERVING_CONNECTIONS if self._serving else _ESCALATION_CONNECTIONS
        return Remote(server, self._steps, connections, _ESCALATION_TIMEOUT, rests=True)


def assemble(
    settings: Settings, steps: Sequence[Step] = (), serving: bool = False, around: Sequence[Wrap] = ()
) -> Assembly:
    return Assembly(choose_lineup(settings), steps, serving, around)


def _make_models(lineup: Lineup) -> dict[str, Model]:
    models: dict[str, Model] = {}
    for selection, settings in lineup.local_models:
        if (name := settings.name or selection.folder.name) in models:
            raise ModelError(f"two models are named {preview(name)}. Choose another, or give the first a --name.")
        beside = [other for other, _ in lineup.local_models if other is not selection]
        models[name] = Model(selection, settings, beside=beside)
    return models


def _is_needed_at_once(model: Model, is_named: bool) -> bool:
    """Where a profile leaves the other questions to the default model, a model waits for a request that needs it."""
    profiles = model.selection.profiles
    if not profiles or any(profile.alone for profile in profiles):
        return is_named
    rules = [rule for fit in model.selection.fits for rule in (fit.rule, fit.long_rule)]
    return any(rule is None or rule.reads_logits or rule.head for rule in rules)


def _embedding(model: Model) -> Callable[[str], Floats] | None:
    encoder = model.selection.spec.encoder
    return model.embedders(model.selection)[encoder].any_text if encoder else None


def _sizes(engines: Mapping[str, Engine]) -> dict[str, str]:
    return {engine.model.size: name for name, engine in reversed(list(engines.items())) if engine.model.size}
