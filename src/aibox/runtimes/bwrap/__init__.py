"""The bubblewrap runtime: sandboxes on Linux with no engine and no image.

A running sandbox is its init, one idle process that holds a user and a process namespace. Each run is a
`bwrap` of its own that joins those two and mounts the plan afresh. So a program is a descendant of the user's
shell, with its terminal and job control, and yet the programs of one sandbox see each other and end together.
"""
