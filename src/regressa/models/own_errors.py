"""Fits whose coefficients have only the errors that their own model gives."""

from abc import abstractmethod
from typing import Any, ClassVar, get_args

from regressa.arrays import Floats
from regressa.data.output import Frame
from regressa.errors import OptionError
from regressa.inference.distributions import tail_of
from regressa.models.coefficient_fit import Cluster, Vcov
from regressa.models.fit import Fit
from regressa.models.intervals import exponentiated
from regressa.models.training import require_choice
from regressa.threads import computing


class OwnErrorsFit(Fit):
    """It takes the options that every fit with coefficients takes, and refuses robust and clustered errors."""

    _why_own: ClassVar[str]

    @abstractmethod
    def _tidy(self, level: float) -> dict[str, Any]:
        """The columns of `tidy`."""

    @abstractmethod
    def _vcov(self) -> Floats: ...

    @computing
    def vcov(self, vcov: Vcov | None = None, *, cluster: Cluster = None) -> Floats:
        """The covariance of the coefficients, in their order."""
        self._require_own(vcov, cluster)
        return self._vcov()

    @computing
    def tidy(
        self, *, level: float = 0.95, vcov: Vcov | None = None, cluster: Cluster = None, exponentiate: bool = False
    ) -> Frame:
        """A row for each coefficient, with its error and its interval where the model has them.

        Args:
            level: The intervals' confidence level, or their posterior probability.
            vcov: Only the classical errors, which are the model's own.
            cluster: Refused, since this model has no clustered errors.
            exponentiate: Give the estimates and intervals as odds or rate ratios. The errors stay on the link scale.
        """
        self._require_own(vcov, cluster)
        tail_of(level)  # refuses a level that is no probability
        columns = self._tidy(level)
        return self._table(exponentiated(columns) if exponentiate else columns)

    def _require_own(self, vcov: Vcov | None, cluster: Cluster) -> None:
        require_choice("vcov", vcov, (None, *get_args(Vcov)))
        if cluster is not None or vcov not in (None, "classical"):
            raise OptionError(f"{self._why_own} Leave out vcov and cluster.")
