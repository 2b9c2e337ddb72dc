"""Programs that outlive the terminal."""
