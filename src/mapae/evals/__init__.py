"""`mapae eval`: runs test cases against an agent and its model."""
