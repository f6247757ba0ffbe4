"""A fit of several responses."""

from distreg.results.joint.fit import JointFit

__all__ = ["JointFit"]
