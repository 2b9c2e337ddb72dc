"""The archive format, and the jobs that write, restore and migrate a store. docs/store.md describes them."""
