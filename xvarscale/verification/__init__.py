"""Whether a calibration helps: scores, and scores on data that a fit has not seen."""

from xvarscale.verification.verifying import verify

__all__ = ["verify"]
