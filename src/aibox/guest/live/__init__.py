"""Which agents are running, and whether each is working or waiting for the user."""
