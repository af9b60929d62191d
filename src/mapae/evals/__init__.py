"""`mapae eval`: whether an agent is fit to ship on its model."""
