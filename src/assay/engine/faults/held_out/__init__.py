"""Twenty faults from public reports, chosen and planted without sight of the generator or the oracles."""
