"""Settings and profiles → all that decides answers. A profile selects what it was fitted with."""

import hashlib
from dataclasses import dataclass, replace
from typing import TypeVar

from asktree.errors import preview
from asktree.models.errors import ModelError
from asktree.models.folder import WEIGHTS, ModelFolder
from asktree.models.store import is_converted, open_model
from asktree.planner.matching import Fits, content_key
from asktree.planner.recipe import ADAPTED, PLAIN, Recipe
from asktree.profiles import Basis, Profile
from asktree.settings import DEFAULT_MODEL, Precision, Readout, Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    folder: ModelFolder
    recipe: Recipe
    readout: Readout
    precision: Precision
    fits: Fits
    fingerprint: str


def select(settings: Settings) -> Selection:
    """Opens the model, converting it if need be. Raises ModelError where a setting contradicts a profile."""
    profiles = list({profile.digest: profile for profile in settings.profiles}.values())
    if profiles:
        _check_together(profiles)
        first, basis = profiles[0], profiles[0].basis
        readout = _agreed("readout", settings.readout, basis.readout, first)
        precision = _agreed("precision", settings.precision, basis.precision, first)
        folder, recipe = _open_fitted(settings, first), basis.recipe
    else:
        folder = open_model(settings.model or DEFAULT_MODEL, settings.adapter)
        recipe = ADAPTED if folder.adapter else PLAIN
        readout, precision = settings.readout or "names", settings.precision or "exact"
    decisive = [folder.identity, recipe.name, readout, precision, *sorted(profile.digest for profile in profiles)]
    fits = Fits(fit for profile in profiles for fit in profile.fits)
    return Selection(folder, recipe, readout, precision, fits, hashlib.sha256(" ".join(decisive).encode()).hexdigest())


def _agreed(name: str, given: T | None, fitted: T, profile: Profile) -> T:
    if given not in (None, fitted):
        raise ModelError(
            f"{profile.name} was fitted with --{name} {fitted}, and holds only for that. "
            f"Leave out --{name} {given}, or fit again with it."
        )
    return fitted


def _open_fitted(settings: Settings, profile: Profile) -> ModelFolder:
    """The same weights may be given from another place."""
    basis = profile.basis
    fitted = f"{profile.name} was fitted with {basis.model} and the adapter {basis.adapter}"
    try:
        model = settings.model or basis.model
        folder = open_model(model, settings.adapter or (None if is_converted(model) else basis.adapter))
    except ModelError as error:
        raise ModelError(f"{fitted}: {error}") from error
    if folder.files[WEIGHTS]["sha256"] != basis.weights:
        raise ModelError(
            f"{fitted}, and holds only for those weights; "
            f"{folder.source} with the adapter {folder.adapter_name} has others. "
            "Leave out --model and --adapter, or fit again."
        )
    profile.check_shapes(folder.architecture)
    return folder


def _check_together(profiles: list[Profile]) -> None:
    def essence(basis: Basis) -> Basis:
        return replace(basis, model="", source="", adapter="")  # places; the weights say what is there

    owners: dict[object, Profile] = {}
    for profile in profiles:
        if essence(profile.basis) != essence(profiles[0].basis):
            raise ModelError(
                f"{profiles[0].name} and {profile.name} were fitted with different weights, recipes, readouts or "
                "precisions. Serve them apart, or fit one again."
            )
        for fit in profile.fits:
            if (owner := owners.setdefault(content_key(fit.question), profile)) is not profile:
                raise ModelError(f"{owner.name} and {profile.name} both fit question {preview(fit.name)}. Give one.")
