#!/bin/sh
# Run a command in a new terminal window, and keep the window open if it fails, so that its error can be read.
"$@" && exit
printf '\nIt ended with exit code %s. Press Enter to close this window.' "$?"
read -r _
