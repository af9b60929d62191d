"""Tables derived from the events, and the queries on them."""
