"""State fields that the runtime computes. Nodes read them, and nothing stores them."""

from retoma.managed.is_last_step import IsLastStep, RemainingSteps

__all__ = ["IsLastStep", "RemainingSteps"]
