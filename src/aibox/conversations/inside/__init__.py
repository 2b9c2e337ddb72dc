"""Index, search and show conversations, in the store or in one sandbox."""
