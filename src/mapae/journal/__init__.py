"""Store events: the checkpoint, the audit trail and the stream that clients follow."""
