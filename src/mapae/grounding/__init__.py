"""Where each value in a conversation came from, so that a model's guess can be told from a fact."""
