"""The backup format: a compressed tar with a manifest. docs/store.md describes it."""
