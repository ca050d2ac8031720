"""The player's input. It is defined with the rest of the vocabulary, so that lower layers can read it."""

from assay.scenarios import Scenario as Scenario
from assay.scenarios import Step as Step
