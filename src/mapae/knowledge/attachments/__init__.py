"""Files that a user attaches to a message.

- `files.py`: the `Attachment` value, and its limits.
- `reading.py`: reads attachments as tables, documents and pictures, or refuses them by name.
- `documents.py`: stores a conversation's long documents, and searches them.
"""
