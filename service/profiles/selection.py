"""Settings and profiles → all that decides answers. A profile selects what it was fitted with."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from asktree.errors import preview
from asktree.models.errors import ModelError
from asktree.models.folder import ENCODER_WEIGHTS, WEIGHTS, ModelFolder
from asktree.models.runtime.devices import default_precision
from asktree.models.store.adapter import Adapter
from asktree.models.store.conversions import is_converted, is_local, open_model
from asktree.planner.matching import Fits, match_key
from asktree.planner.wording.recipes import RECIPES, Recipe
from asktree.profiles.stored import Basis, Profile, parse_profile
from asktree.settings import DEFAULT_MODEL, Precision, ProfileFile, Readout, Settings

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    folder: ModelFolder
    recipe: Recipe
    readout: Readout
    precision: Precision
    profiles: Sequence[Profile] = ()

    @cached_property
    def fits(self) -> Fits:
        return Fits(fit for profile in self.profiles for fit in profile.fits)

    @cached_property
    def digest(self) -> str:
        """Of the choices. It stays when a release improves the arithmetic of a precision."""
        decisive = [self.folder.identity, self.recipe.name, self.readout, self.precision]
        return hashlib.sha256(" ".join(decisive + sorted(own.digest for own in self.profiles)).encode()).hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        return self.digest if self.precision == "exact" else hashlib.sha256(f"{self.digest} 2".encode()).hexdigest()

    def basis(self, settings: Settings) -> Basis:
        """Names the model so that it is found again from any working folder, whatever the defaults are by then."""
        folder, local = self.folder, Path(settings.model).expanduser() if settings.model else None
        model = str(local.resolve()) if local and is_local(str(local)) else folder.source
        adapter = Adapter.find(settings.adapter).reference if settings.adapter and folder.adapter else None
        adapter, (weights, encoder) = adapter or folder.adapter_name, _digests(folder)
        return Basis(model, folder.source, adapter, weights, self.recipe, self.readout, self.precision, encoder)


def select(settings: Settings) -> Selection:
    """Opens the model, converting it if need be. Raises ModelError where a setting contradicts a profile."""
    if not (profiles := _parse_together(settings.profiles)):
        folder = open_model(settings.model or DEFAULT_MODEL, settings.adapter)
        precision = settings.precision or default_precision(settings.device)
        return Selection(folder, _recipe_of(folder, settings), settings.readout or "names", precision)
    first, basis = profiles[0], profiles[0].basis
    readout = _agreed("readout", settings.readout, basis.readout, first)
    precision = _agreed("precision", settings.precision, basis.precision, first)
    _agreed("recipe", settings.recipe, basis.recipe.chosen_as, first)
    if settings.whole_state and basis.recipe.follows_paths:
        raise ModelError(f"{first.name} was fitted without --whole-state. Leave that out, or fit again with it.")
    try:
        model = settings.model or basis.model  # the same weights may be given from another place
        folder = open_model(model, settings.adapter or (None if is_converted(model) else basis.adapter))
    except ModelError as error:
        raise ModelError(f"{_fitted_with(first)}: {error}") from error
    return _with_profiles(Selection(folder, basis.recipe, readout, precision), profiles)


def reselect(selection: Selection, files: Sequence[ProfileFile]) -> Selection:
    """Other profiles for a model that is loaded already. Raises ModelError if they were fitted with another."""
    profiles = _parse_together(files)
    for profile in profiles[:1]:
        _agreed("readout", selection.readout, profile.basis.readout, profile)
        _agreed("precision", selection.precision, profile.basis.precision, profile)
        if profile.basis.recipe != selection.recipe:
            raise ModelError(f"{profile.name} was fitted on other prompts than those in use. It needs a restart.")
    return _with_profiles(selection, profiles)


def _recipe_of(folder: ModelFolder, settings: Settings) -> Recipe:
    plain = "plain-1" if folder.format == 1 else "plain-2"  # a stored folder keeps its answers
    name = settings.recipe or (folder.adapter.get("recipe", "adapted-1") if folder.adapter else plain)
    if name not in RECIPES:
        raise ModelError(
            f"the adapter {folder.adapter_name} names the recipe {name!r}, and this release has "
            f"{', '.join(RECIPES)}. Upgrade asktree."
        )
    return RECIPES[name].with_whole_state() if settings.whole_state else RECIPES[name]


def _agreed(name: str, given: T | None, fitted: T, profile: Profile) -> T:
    if given not in (None, fitted):
        raise ModelError(
            f"{profile.name} was fitted with --{name} {fitted}, and holds only for that. "
            f"Leave out --{name} {given}, or fit again with it."
        )
    return fitted


def _with_profiles(selection: Selection, profiles: list[Profile]) -> Selection:
    folder = selection.folder
    for profile in profiles:
        if _digests(folder) != (profile.basis.weights, profile.basis.encoder):
            raise ModelError(
                f"{_fitted_with(profile)}, and holds only for those weights; "
                f"{folder.source} with the adapter {folder.adapter_name} has others. "
                "Leave out --model and --adapter, or fit again."
            )
        profile.check_shapes(folder)
    return replace(selection, profiles=profiles)


def _digests(folder: ModelFolder) -> tuple[str, str]:
    return folder.files[WEIGHTS]["sha256"], folder.files.get(ENCODER_WEIGHTS, {}).get("sha256", "")


def _fitted_with(profile: Profile) -> str:
    return f"{profile.name} was fitted with {profile.basis.model} and the adapter {profile.basis.adapter}"


def _parse_together(files: Sequence[ProfileFile]) -> list[Profile]:
    def essence(basis: Basis) -> Basis:
        return replace(basis, model="", source="", adapter="")  # places; the weights say what is there

    profiles = list({profile.digest: profile for profile in map(parse_profile, files)}.values())
    owners: dict[object, Profile] = {}
    for profile in profiles:
        if essence(profile.basis) != essence(profiles[0].basis):
            raise ModelError(
                f"{profiles[0].name} and {profile.name} were fitted with different weights, recipes, readouts or "
                "precisions. Serve them apart, or fit one again."
            )
        for fit in profile.fits:
            if (owner := owners.setdefault(match_key(fit.match, fit.name, fit.question), profile)) is not profile:
                raise ModelError(f"{owner.name} and {profile.name} both fit question {preview(fit.name)}. Give one.")
    return profiles
