"""Company documents and users' memory."""
