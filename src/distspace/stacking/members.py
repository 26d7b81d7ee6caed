"""The members of a stack: their names and parameters."""

from typing import Any, ClassVar, Self

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from distspace.support.arrays import Array


class Members(BaseEstimator):  # type: ignore[misc]
    """An estimator that holds others, and shows their parameters as its own."""

    estimators: list[Any]
    # The stack itself always uses these two, so a router above it need not be told.
    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": True}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if `deep`, also each member and its own, as `name__parameter`."""
        params: dict[str, Any] = super().get_params(deep=False)
        for name, member in self._named() if deep else ():
            own = member.get_params() if hasattr(member, "get_params") else {}
            params |= {name: member} | {f"{name}__{key}": value for key, value in own.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, members by name, and members' parameters as `name__parameter`."""
        self.estimators = params.pop("estimators", self.estimators)
        named = self._named()
        if any(name in params for name, _ in named):
            self.estimators = [(name, params.pop(name, member)) for name, member in named]
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = [get_tags(m).input_tags for _, m in self._named() if isinstance(m, BaseEstimator)]
        tags.input_tags.allow_nan = all(accepted.allow_nan for accepted in inputs)
        tags.input_tags.sparse = all(accepted.sparse for accepted in inputs)
        tags.input_tags.pairwise = any(accepted.pairwise for accepted in inputs)
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` takes for itself, and what it hands on to each member's `fit`."""
        router = MetadataRouter(owner=self).add_self_request(self)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        for name, member in self._checked_members().items():
            router.add(method_mapping=mapping, **{name: member})
        return router

    def _route(self, weight: Array | None, metadata: dict[str, Any]) -> dict[str, Any]:
        """Under metadata routing, the arguments that each member's `fit` has asked for."""
        if not get_config()["enable_metadata_routing"]:
            if metadata:
                names = ", ".join(metadata)
                raise ValueError(f"fit takes {names} only with enable_metadata_routing")
            return {}
        given = metadata if weight is None else metadata | {"sample_weight": weight}
        routed = process_routing(self, "fit", **given)
        return {name: dict(routed[name]["fit"]) for name in self._checked_members()}

    def _named(self) -> list[tuple[str, Any]]:
        """The members with their names, which are those of `make_pipeline` unless given."""
        if not isinstance(self.estimators, list | tuple):
            return []
        if all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in self.estimators):
            return [(name, member) for name, member in self.estimators]
        return list(make_pipeline(*self.estimators).steps)

    def _checked_members(self) -> dict[str, Any]:
        named = [(name, member) for name, member in self._named() if member != "drop"]
        if not named or not all(hasattr(member, "predict") for _, member in named):
            raise ValueError("estimators must be a list of estimators, or of (name, estimator)")
        taken = set(self.get_params(deep=False))
        for name, member in named:
            if not isinstance(name, str) or name in taken or "__" in name:
                raise ValueError(f"the name {name!r} is repeated, is a parameter's, or holds '__'")
            taken.add(name)
            kind = get_tags(member).estimator_type if isinstance(member, BaseEstimator) else None
            if kind not in (None, get_tags(self).estimator_type):
                raise ValueError(f"{type(self).__name__} cannot stack {name!r}, a {kind}")
        return dict(named)
