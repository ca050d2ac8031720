"""What must hold of any reply, from any model, whoever asked. `oracles.rulebook` finds each rule here."""
