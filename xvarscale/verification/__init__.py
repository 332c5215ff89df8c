"""Whether a calibration helps: scores, and scores on data that a fit has not seen."""

from xvarscale.verification.cross_validating import cross_validate
from xvarscale.verification.verifying import verify

__all__ = ["cross_validate", "verify"]
