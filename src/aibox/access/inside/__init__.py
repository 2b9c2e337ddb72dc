"""Keep git whole where a sandbox has only a part of a repository."""
