"""The `sql:` source: named queries, and free `SELECT` over listed tables."""
